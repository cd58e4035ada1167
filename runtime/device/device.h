// What the runtime needs of one kind of hardware.

#ifndef TARRY_RUNTIME_DEVICE_DEVICE_H_
#define TARRY_RUNTIME_DEVICE_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "runtime/device/allocator.h"
#include "runtime/device/thunk.h"
#include "runtime/device/timing.h"
#include "runtime/format/executable.pb.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime {

class Interop;

// Work on a device runs in order, but may outlast the call that issued it. A
// buffer may be dropped as soon as its work has been issued. Only `name`,
// `allocator`, `interop` and `LendHostMemory` may be called from other than the
// device's own thread.
class Device {
 public:
  using Callback = absl::AnyInvocable<void(absl::Status, const FaultRecord&)>;

  Device(const std::string& name, std::unique_ptr<MemorySource> memory)
      : name_(name),
        allocator_(std::make_shared<Allocator>(name, std::move(memory))) {}
  virtual ~Device() = default;

  const std::string& name() const { return name_; }
  Allocator& allocator() const { return *allocator_; }

  // Called before any work is issued, on the device's thread.
  virtual absl::Status Start() = 0;
  virtual bool uses_host_memory() const = 0;
  virtual Interop& interop() = 0;

  // Whether the work that is prepared and issued from now on may also use the
  // cores of the process's other devices, because they take no part in it.
  virtual void UseAllCores(bool /*all*/) {}

  // Host memory for an upload, which devices can read directly; or null.
  virtual Buffer LendHostMemory(int64_t /*bytes*/) { return nullptr; }
  // Starts to transfer a lent buffer, all of which `Send` will later be given.
  virtual void Prefetch(const Buffer& /*lent*/, int64_t /*bytes*/) {}
  // As `Write`, but `host` never changes, and may be read later.
  virtual absl::Status Send(const Buffer& host, const ShardLayout& layout,
                            std::byte* shard) {
    return Write(host.get(), layout, shard);
  }
  // Has read `host` by the time it returns.
  virtual absl::Status Write(const std::byte* host, const ShardLayout& layout,
                             std::byte* shard) = 0;
  // Has written `host` by the time the next callback runs.
  virtual absl::Status Read(const std::byte* shard, const ShardLayout& layout,
                            std::byte* host) = 0;
  virtual absl::Status Copy(const std::byte* from, std::byte* to,
                            int64_t bytes) = 0;

  virtual absl::StatusOr<Thunk> PrepareLaunch(const proto::Launch& launch,
                                              const proto::Kernel& kernel) = 0;
  // Looks the routine up in the platform's registry.
  virtual absl::StatusOr<Thunk> PrepareCall(const proto::Step& call) = 0;
  // For a call whose work `generated` does too: whichever is faster.
  virtual absl::StatusOr<Thunk> PrepareCallOr(const proto::Step& /*call*/,
                                              Thunk generated) {
    return generated;
  }
  virtual absl::StatusOr<Thunk> PrepareCollective(
      const proto::Step& collective) = 0;

  // Whether an external profiler is attached. If so, `Annotate` labels the work
  // of `body` with a name in the profile.
  virtual bool is_profiled() const { return false; }
  virtual void Annotate(const char* /*name*/, absl::FunctionRef<void()> body) {
    body();
  }

  // Whether it pays to start an execution while the host is still recording it.
  virtual bool launches_early() const { return false; }

  // Replays captured work in one launch, at the very same addresses. It may be
  // dropped on any thread.
  using Recording = std::function<absl::Status()>;
  virtual bool can_record() const { return false; }
  // Captures the work that `issue` issues, without running it. Its thunks are
  // capturable, and have run before. An Unavailable error says that another
  // attempt may succeed.
  virtual absl::StatusOr<Recording> Record(
      absl::FunctionRef<absl::Status()> /*issue*/) {
    return absl::UnimplementedError("the device cannot record its work");
  }

  // A stopwatch for one execution, read and destroyed in `Finish`'s callback.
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

// Waits for the work that `device` has been issued so far.
inline absl::StatusOr<FaultRecord> Synchronize(Device& device,
                                               bool read_fault = false) {
  absl::StatusOr<FaultRecord> result;
  absl::Notification settled;
  device.Finish(read_fault, [&](absl::Status ran, const FaultRecord& fault) {
    result = ran.ok() ? absl::StatusOr<FaultRecord>(fault) : std::move(ran);
    settled.Notify();
  });
  settled.WaitForNotification();
  return result;
}

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_DEVICE_H_
