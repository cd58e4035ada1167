// What the runtime needs of one kind of hardware.

#ifndef TARRY_RUNTIME_DEVICE_H_
#define TARRY_RUNTIME_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/allocator.h"
#include "runtime/executable.pb.h"
#include "runtime/region.h"
#include "runtime/timing.h"

namespace tarry::runtime {

// Where a step's addresses lie, in the order in which its message lists them.
using Pointers = std::span<std::byte* const>;

// A step that is ready to run. It keeps no reference to the step's message.
struct Routine {
  using Function =
      std::function<absl::Status(Pointers pointers, std::byte* workspace)>;

  Function run;
  int64_t workspace_bytes = 0;
  // If set, `run` only starts the step, and this ends it. Other steps may use
  // the workspace in between.
  Function join;
  // If set and true, `run` is still being timed and must not be recorded.
  std::function<bool()> on_trial;
};

inline constexpr int64_t kGreatestAlignment = 16;

// All that a library call's routine may assume of where an operand lies.
inline int64_t Alignment(const proto::Address& address) {
  return std::gcd(address.offset(), kGreatestAlignment);
}

// The FAULT space. A device that only heard of a fault has no `check`.
struct FaultRecord {
  int64_t failed = 0;
  int64_t check = -1;
  int64_t value = -1;
};

// Booleans reduce as bytes, with "any" as their maximum.
inline proto::AllReduce::Combiner EffectiveCombiner(
    const proto::AllReduce& reduce) {
  const bool any = reduce.dtype() == proto::BOOL &&
                   reduce.combiner() == proto::AllReduce::ADD;
  return any ? proto::AllReduce::MAX : reduce.combiner();
}

// Work on a device runs in order, but may outlast the call that issued it. A
// buffer may be dropped as soon as its work has been issued. Only `name`,
// `allocator` and `LendHostMemory` may be called from other than the device's
// own thread.
class Device {
 public:
  using Callback = absl::AnyInvocable<void(absl::Status, const FaultRecord&)>;

  Device(const std::string& name, std::unique_ptr<MemorySource> memory)
      : name_(name),
        allocator_(std::make_shared<Allocator>(name, std::move(memory))) {}
  virtual ~Device() = default;

  const std::string& name() const { return name_; }
  Allocator& allocator() const { return *allocator_; }

  // Comes first, on the device's thread.
  virtual absl::Status Start() = 0;
  virtual bool uses_host_memory() const = 0;

  // Memory for an upload, which the devices can read where it lies; or null.
  virtual Buffer LendHostMemory(int64_t /*bytes*/) { return nullptr; }
  // Starts to fetch such an upload, which `Send` will be given whole.
  virtual void Prefetch(const Buffer& /*lent*/, int64_t /*bytes*/) {}
  // As `Write`, but `host` never changes, and may be read later.
  virtual absl::Status Send(const Buffer& host, const Region& region,
                            std::byte* shard) {
    return Write(host.get(), region, shard);
  }
  // Has read `host` by the time it returns.
  virtual absl::Status Write(const std::byte* host, const Region& region,
                             std::byte* shard) = 0;
  // Has written `host` by the time the next callback runs.
  virtual absl::Status Read(const std::byte* shard, const Region& region,
                            std::byte* host) = 0;
  virtual absl::Status Copy(const std::byte* from, std::byte* to,
                            int64_t bytes) = 0;

  virtual absl::StatusOr<Routine> Prepare(const proto::Launch& launch,
                                          const proto::Kernel& kernel) = 0;
  virtual absl::StatusOr<Routine> Prepare(const proto::Matmul& matmul) = 0;
  virtual absl::StatusOr<Routine> Prepare(
      const proto::Convolution& convolution) = 0;
  virtual absl::StatusOr<Routine> Prepare(const proto::Attention&) {
    return absl::InvalidArgumentError("only a CPU has a step for attention");
  }
  virtual absl::StatusOr<Routine> Prepare(const proto::AllReduce& reduce) = 0;
  virtual absl::StatusOr<Routine> Prepare(const proto::AllGather& gather) = 0;

  // Issues, all at once, the work that it was recorded from: at the very same
  // addresses. It may be dropped on any thread.
  using Recording = std::function<absl::Status()>;
  virtual bool can_record() const { return false; }
  // Notes what `issue` issues, and runs none of it. That may be routines that
  // have run before, but no collective. An Unavailable error says that another
  // attempt may succeed.
  virtual absl::StatusOr<Recording> Record(
      absl::FunctionRef<absl::Status()> /*issue*/) {
    return absl::UnimplementedError("the device cannot record its work");
  }

  // For one execution. It is read and destroyed in the callback of `Finish`.
  virtual std::unique_ptr<Stopwatch> NewStopwatch() { return HostStopwatch(); }

  virtual std::byte* fault_record() = 0;
  virtual absl::Status ClearFault() = 0;
  // Keeps every device from committing if a check has failed on this one:
  // either by returning an error, or by raising the flag in all their records.
  virtual absl::Status GuardCommit() = 0;

  // Calls back, on any thread but in order, once the work so far has ended. The
  // record is only filled in if `read_fault`.
  virtual void Finish(bool read_fault, Callback callback) = 0;

 private:
  const std::string name_;
  const std::shared_ptr<Allocator> allocator_;
};

struct Platform {
  proto::Target target;  // All but the speeds.
  std::vector<std::unique_ptr<Device>> devices;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_H_
