// Collectives between CPU devices: through shared memory within a process, and
// through the network between processes.

#ifndef TARRY_RUNTIME_CPU_COLLECTIVES_COLLECTIVES_H_
#define TARRY_RUNTIME_CPU_COLLECTIVES_COLLECTIVES_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/cpu/collectives/remote.h"
#include "runtime/device/allocator.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/threads.h"
#include "runtime/device/thunk.h"
#include "runtime/distributed/mesh.h"
#include "runtime/distributed/network.h"
#include "runtime/format/executable.pb.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime::cpu {

// Up to this size a gather, which takes the fewest hops, is the fastest way to
// do any collective between processes.
inline constexpr int64_t kSmallGatherBytes = 128 << 10;

// Shared by all the devices of a process, which are numbered from 0 here.
class Collectives {
 public:
  // `mesh` and `network` are null for a process on its own.
  Collectives(int device_count, std::shared_ptr<Mesh> mesh,
              std::shared_ptr<Network> network)
      : device_mesh_{{mesh ? mesh->count() : 1, device_count}},
        first_device_(mesh ? mesh->index() * device_count : 0),
        pointers_(device_count),
        sent_(device_count),
        slot_bytes_(device_count),
        rendezvous_(device_count),
        mesh_(std::move(mesh)),
        network_(std::move(network)) {}

  // Each element is combined in one order, so the bits are the same everywhere.
  Thunk Prepare(const proto::Step& step, int device, ThreadPool& pool);

 private:
  int device_count() const { return static_cast<int>(pointers_.size()); }
  // The devices of this process that are in the group of `device`.
  Range LocalGroup(const proto::Step& step, int device) const;

  // In collectives.cc.
  Thunk AllReduceLocally(const proto::Step& step, int device, ThreadPool& pool);
  Thunk AllReduceRemotely(const proto::Step& step, int device,
                          ThreadPool& pool);
  // In pieces.cc: reduce-scatter, all-gather and all-to-all.
  Thunk SendPiecesLocally(const proto::Step& step, int device);
  Thunk SendPiecesRemotely(const proto::Step& step, int device);

  // Runs `body` while `pointers_` holds every device's pointers. All devices
  // call this together.
  void Exchange(int device, Pointers pointers, absl::FunctionRef<void()> body);
  // Like `Exchange`, but passes `body` a new transfer with `slots` slots, each
  // of the largest `bytes` that any device asks for. `body` is skipped if the
  // transfer has failed. Returns null if the slots are empty.
  std::shared_ptr<Transfer> Stage(int device, Pointers pointers, int64_t slots,
                                  int64_t bytes,
                                  absl::FunctionRef<void(Transfer&)> body);

  const DeviceMesh device_mesh_;
  const int first_device_;  // Mesh index of this process's first device.
  std::vector<Pointers> pointers_;
  // For each device, the piece that it sends to each member of its group.
  std::vector<std::span<const ShardLayout>> sent_;
  std::vector<int64_t> slot_bytes_;
  std::shared_ptr<Transfer> transfer_;
  Rendezvous rendezvous_;
  const std::shared_ptr<Mesh> mesh_;
  const std::shared_ptr<Network> network_;
  const std::shared_ptr<Allocator> staging_ =
      std::make_shared<Allocator>("the host", HostMemory());
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_COLLECTIVES_COLLECTIVES_H_
