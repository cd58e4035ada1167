// How a collective waits for other processes, any of which may be lost.

#ifndef TARRY_RUNTIME_DISTRIBUTED_PEERS_H_
#define TARRY_RUNTIME_DISTRIBUTED_PEERS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "runtime/distributed/mesh.h"

namespace tarry::runtime {

// Waits for tensors from other processes, or for the mesh to fail. `wait` takes
// a timeout, and returns whether they have come.
absl::Status AwaitPeers(Mesh& mesh,
                        absl::FunctionRef<bool(absl::Duration)> wait);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DISTRIBUTED_PEERS_H_
