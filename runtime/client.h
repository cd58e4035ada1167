// The runtime's face: this process's devices, and work on them.

#ifndef TARRY_RUNTIME_CLIENT_H_
#define TARRY_RUNTIME_CLIENT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/executable.pb.h"
#include "support/placement.h"

namespace tarry::runtime {

struct ArrayType {
  proto::DType dtype = proto::F32;
  absl::InlinedVector<int64_t, 6> sizes;

  bool operator==(const ArrayType&) const = default;
};

// A dense row-major tensor over all devices. Work that is queued keeps alive
// what it needs, so an array may be dropped at any time.
class Array {
 public:
  virtual ~Array() = default;
  virtual const ArrayType& type() const = 0;
  // Empty for an upload until the first execution that takes it places it.
  // Known as soon as that execution is queued.
  virtual std::optional<Placement> placement() const = 0;
};

// Queued work. The queue runs in order.
class Event {
 public:
  virtual ~Event() = default;
  // Whether the work has ended, waiting for at most `timeout`.
  virtual bool Wait(absl::Duration timeout) = 0;
  // Once ended: OutOfRange for a failed check, ResourceExhausted for lack of
  // memory, and Aborted for an execution skipped after an earlier one failed.
  virtual absl::Status status() const = 0;
  // Once ended: the origin of the check that failed, if one did.
  virtual std::optional<int64_t> failed_check() const = 0;
};

// An executable that is ready to run.
class LoadedExecutable {
 public:
  virtual ~LoadedExecutable() = default;
};

struct Execution {
  std::vector<std::shared_ptr<Array>> results;
  std::shared_ptr<Event> event;
};

struct Counters {
  int64_t executions = 0;
  int64_t kernel_launches = 0;
  int64_t library_calls = 0;
  int64_t collectives = 0;
  int64_t peak_bytes = 0;  // On the fullest device.
  int64_t dot_flops = 0;   // On the busiest device.
};

struct ClientOptions {
  proto::Target::Kind kind = proto::Target::CPU;
  int device_count = 1;
  std::optional<int64_t> memory_limit;
  std::string cuda_library_dir;

  // Reads GPU_NUM_DEVICES, CPU_NUM_DEVICES, TARRY_MEMORY_LIMIT and
  // TARRY_CUDA_LIBRARY_DIR. An error names the variable at fault.
  static absl::StatusOr<ClientOptions> FromEnvironment();
};

// One thread at a time may call a client; any thread may wait on an event.
class Client {
 public:
  static absl::StatusOr<std::unique_ptr<Client>> Create(
      const ClientOptions& options);
  virtual ~Client() = default;

  virtual const proto::Target& target() const = 0;
  // Such as "cpu:0" and "cuda:3".
  virtual std::vector<std::string> device_names() const = 0;

  // Has copied `data` by the time it returns.
  virtual absl::StatusOr<std::shared_ptr<Array>> Upload(const ArrayType& type,
                                                        const void* data) = 0;

  struct Download {
    std::shared_ptr<Event> event;
    // The whole array, once the event has ended well. Later work leaves it be.
    std::shared_ptr<const std::byte> data;
  };
  // Runs even after a failure, so that good arrays stay readable.
  virtual Download StartDownload(std::shared_ptr<Array> array) = 0;

  virtual absl::StatusOr<std::shared_ptr<LoadedExecutable>> Load(
      proto::Executable executable) = 0;

  // Queues an execution, which commits or changes nothing: if it fails, every
  // argument keeps its value, donors included, and the results are garbage.
  // Later executions are then skipped, until one is queued after `Recover`.
  virtual absl::StatusOr<Execution> Execute(
      std::shared_ptr<LoadedExecutable> executable,
      std::vector<std::shared_ptr<Array>> arguments,
      std::vector<uint64_t> scalars) = 0;
  virtual void Recover() = 0;

  // Of the executions that have ended well.
  virtual Counters counters() const = 0;
  virtual void ResetCounters() = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_H_
