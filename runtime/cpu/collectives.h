// Collectives between CPU devices: through shared memory within a process, and
// through the network between processes.

#ifndef TARRY_RUNTIME_CPU_COLLECTIVES_H_
#define TARRY_RUNTIME_CPU_COLLECTIVES_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/allocator.h"
#include "runtime/cpu/remote.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/device.h"
#include "runtime/executable.pb.h"
#include "runtime/mesh.h"
#include "runtime/network.h"
#include "runtime/threads.h"

namespace tarry::runtime::cpu {

// Shared by all the devices of a process, which are numbered from 0 here.
class Collectives {
 public:
  // `mesh` and `network` are null for a process on its own.
  Collectives(int device_count, std::shared_ptr<Mesh> mesh,
              std::shared_ptr<Network> network)
      : pointers_(device_count),
        rendezvous_(device_count),
        mesh_(std::move(mesh)),
        network_(std::move(network)) {}

  // Each element is combined in one order, so the bits are the same everywhere.
  Routine Prepare(const proto::AllReduce& reduce, int device, ThreadPool& pool);
  Routine Prepare(const proto::AllGather& gather, int device);

 private:
  int device_count() const { return static_cast<int>(pointers_.size()); }
  Routine PrepareRemote(const proto::AllReduce& reduce, int device,
                        ThreadPool& pool);
  Routine PrepareRemote(const proto::AllGather& gather, int device);

  // Runs `body` while every device's pointers are on show.
  void Exchange(int device, Pointers pointers, absl::FunctionRef<void()> body);
  // The same with the memory of a new transfer, unless that has failed.
  std::shared_ptr<Transfer> Stage(int device, Pointers pointers, int64_t bytes,
                                  absl::FunctionRef<void(std::byte*)> body);

  std::vector<Pointers> pointers_;
  std::shared_ptr<Transfer> transfer_;
  Rendezvous rendezvous_;
  const std::shared_ptr<Mesh> mesh_;
  const std::shared_ptr<Network> network_;
  const std::shared_ptr<Allocator> staging_ =
      std::make_shared<Allocator>("the host", HostMemory());
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_COLLECTIVES_H_
