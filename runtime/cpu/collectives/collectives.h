// Collectives between CPU devices.
//
// Each device starts a collective by showing its pointers to the others of its
// process, and later joins it. The lanes (route.h) run in between:
//
//   within a process       whichever devices join first run them all, so the
//                          others need not keep pace
//   on one machine         each device runs its own as it starts, since copying
//                          takes a core in any case
//   through the network    a thread runs them beside the devices' other steps

#ifndef TARRY_RUNTIME_CPU_COLLECTIVES_COLLECTIVES_H_
#define TARRY_RUNTIME_CPU_COLLECTIVES_COLLECTIVES_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "runtime/cpu/collectives/remote.h"
#include "runtime/cpu/collectives/route.h"
#include "runtime/cpu/collectives/shared_memory.h"
#include "runtime/device/platform.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/threads.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

// Shared by all the devices of a process, which are numbered from 0 here.
class Collectives {
 public:
  // In a mesh, all processes call this together.
  static absl::StatusOr<std::shared_ptr<Collectives>> Create(
      const ClientOptions& options);

  explicit Collectives(const ClientOptions& options);

  // Each element is combined in one order, so the bits are the same everywhere.
  Thunk Prepare(const proto::Step& step, int device, ThreadPool& pool);

 private:
  class Meeting;

  // The run of a collective that is next for `device`.
  std::shared_ptr<Meeting> NextMeeting(int device);

  const std::shared_ptr<Mesh> mesh_;  // Null for a process on its own.
  const std::shared_ptr<Network> network_;
  const DeviceMesh device_mesh_;
  const absl::Duration spin_;  // How long a device waits before it sleeps.
  std::unique_ptr<SharedMemoryLink> shared_memory_;
  std::optional<NetworkLink> network_link_;  // Unless memory is shared.

  absl::Mutex mutex_;
  // For each device, the meetings that others have come to, and it has not.
  std::vector<std::deque<std::shared_ptr<Meeting>>> waiting_;
  WorkQueue network_thread_{"tarry network"};
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_COLLECTIVES_COLLECTIVES_H_
