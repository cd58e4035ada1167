// How a collective waits for other processes, any of which may be lost.

#ifndef TARRY_RUNTIME_DISTRIBUTED_PEERS_H_
#define TARRY_RUNTIME_DISTRIBUTED_PEERS_H_

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "runtime/distributed/mesh.h"
#include "support/status.h"

namespace tarry::runtime {

// Waits for tensors from other processes, or for the mesh to fail. `wait` takes
// a timeout, and returns whether they have come.
inline absl::Status AwaitPeers(Mesh& mesh,
                               absl::FunctionRef<bool(absl::Duration)> wait) {
  constexpr absl::Duration kPollInterval = absl::Milliseconds(50);
  if (wait(kPollInterval)) return absl::OkStatus();
  mesh.NoteStalled(true);
  const absl::Cleanup moved = [&] { mesh.NoteStalled(false); };
  while (!wait(kPollInterval)) RETURN_IF_ERROR(mesh.status());
  return absl::OkStatus();
}

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DISTRIBUTED_PEERS_H_
