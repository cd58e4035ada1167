// Collectives between the CPU devices of one process, through shared memory.

#ifndef TARRY_RUNTIME_CPU_COLLECTIVES_H_
#define TARRY_RUNTIME_CPU_COLLECTIVES_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/device.h"
#include "runtime/executable.pb.h"
#include "runtime/threads.h"

namespace tarry::runtime::cpu {

// Shared by all the devices.
class Collectives {
 public:
  explicit Collectives(int device_count)
      : pointers_(device_count), rendezvous_(device_count) {}

  // Each device combines its own range of the elements and hands the result to
  // all, so the bits are the same everywhere.
  Routine Prepare(const proto::AllReduce& reduce, int device, ThreadPool& pool);
  Routine Prepare(const proto::AllGather& gather, int device);

 private:
  int device_count() const { return static_cast<int>(pointers_.size()); }
  // Runs `body` while every device's pointers are on show.
  absl::Status Exchange(int device, Pointers pointers,
                        absl::FunctionRef<void()> body);

  std::vector<Pointers> pointers_;
  Rendezvous rendezvous_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_COLLECTIVES_H_
