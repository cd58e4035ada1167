// Collectives between processes through a `Network`.

#ifndef TARRY_RUNTIME_CPU_COLLECTIVES_REMOTE_H_
#define TARRY_RUNTIME_CPU_COLLECTIVES_REMOTE_H_

#include <memory>
#include <span>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "runtime/cpu/collectives/route.h"
#include "runtime/device/allocator.h"
#include "runtime/device/threads.h"
#include "runtime/distributed/mesh.h"
#include "runtime/distributed/network.h"

namespace tarry::runtime::cpu {

// The streams of all lanes travel end to end, in windows, so the staging memory
// does not grow with the tensors. One window is packed or unpacked while
// another travels.
class NetworkLink {
 public:
  // One run of a collective: each lane's route, and its device's pointers.
  struct Lanes {
    std::span<const Route* const> routes;
    std::span<const Pointers> devices;
  };

  NetworkLink(Mesh& mesh, Network& network);

  // Runs a collective, and then calls `done`. If it `overlaps` other steps,
  // this returns once its last window has left, so that a small collective can
  // overtake it. A failure of the mesh cuts it short, and the network never
  // touches the devices' memory. One thread at a time may call this.
  void Run(Lanes lanes, bool overlaps,
           absl::AnyInvocable<void(absl::Status)> done);

 private:
  class Transfer;

  // Returns the last window, which is still on its way; or null.
  absl::StatusOr<std::unique_ptr<Transfer>> Send(Lanes lanes);

  Mesh& mesh_;
  Network& network_;
  const std::shared_ptr<Allocator> staging_;
  absl::Mutex mutex_;
  int in_background_ = 0;  // The windows that `receiver_` has yet to unpack.
  WorkQueue receiver_{"tarry receiver"};
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_COLLECTIVES_REMOTE_H_
