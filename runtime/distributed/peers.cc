#include "runtime/distributed/peers.h"

#include "absl/base/const_init.h"
#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/mutex.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(50);

// The process is stalled for as long as any of its threads is.
void CountStalled(Mesh& mesh, int change) {
  static constinit absl::Mutex mutex(absl::kConstInit);
  static int threads = 0;
  const absl::MutexLock lock(mutex);
  threads += change;
  mesh.NoteStalled(threads > 0);
}

}  // namespace

absl::Status AwaitPeers(Mesh& mesh,
                        absl::FunctionRef<bool(absl::Duration)> wait) {
  if (wait(kPollInterval)) return absl::OkStatus();
  CountStalled(mesh, 1);
  const absl::Cleanup moved = [&] { CountStalled(mesh, -1); };
  while (!wait(kPollInterval)) RETURN_IF_ERROR(mesh.status());
  return absl::OkStatus();
}

}  // namespace tarry::runtime
