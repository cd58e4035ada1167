// The runtime's face: this process's devices, and work on them.

#ifndef TARRY_RUNTIME_CLIENT_H_
#define TARRY_RUNTIME_CLIENT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/event.h"
#include "runtime/executable.pb.h"
#include "runtime/mesh.h"
#include "runtime/network.h"
#include "runtime/timing.h"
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

// An executable that is ready to run.
class LoadedExecutable {
 public:
  virtual ~LoadedExecutable() = default;
};

struct Execution {
  std::vector<std::shared_ptr<Array>> results;
  std::shared_ptr<Event> event;
};

// The mesh's channel on which processes vote. Any other offer on it makes the
// executions that meet it fail as out of step.
inline constexpr std::string_view kExecutionChannel = "executions";

inline absl::Status OutOfStepError() {
  return absl::DataLossError("the processes are out of step");
}
inline bool IsOutOfStep(const absl::Status& status) {
  return absl::IsDataLoss(status);
}

struct ExecuteOptions {
  // In a mesh, makes this an execution of all processes: before its first
  // collective, or else its commit, they check that each has given the same.
  // Without one it is this process's own, and may have no collective.
  std::optional<uint64_t> fingerprint;
  // Arguments that keep their values even if the executable takes them over.
  std::vector<int> preserved;
  // Instead of a fingerprint, on the one device of a rank: for each collective,
  // an event that ends well once it may run. See worker_rank.cc.
  std::vector<std::shared_ptr<Event>> clearances;
  // If set, it is filled in by the time the execution ends.
  std::shared_ptr<Timing> timing;
};

struct Counters {
  int64_t executions = 0;
  int64_t kernel_launches = 0;
  int64_t library_calls = 0;
  int64_t collectives = 0;
  int64_t peak_bytes = 0;  // On the fullest device.
  int64_t dot_flops = 0;   // On the busiest device.
  // Of the device that is fullest now.
  int64_t used_bytes = 0;
  int64_t limit_bytes = 0;
};

struct ClientOptions {
  proto::Target::Kind kind = proto::Target::CPU;
  int device_count = 1;  // Of this process.
  std::optional<int64_t> memory_limit;
  std::string cuda_library_dir;
  std::optional<proto::Speeds> speeds;  // Measured, unless given.

  std::shared_ptr<Mesh> mesh;
  std::shared_ptr<Network> network;  // For the CPU devices of a mesh.
  int first_gpu = 0;
  int core_sharers = 1;         // The processes that divide this one's cores.
  bool measures_speeds = true;  // Only a compiler needs them.

  // Reads GPU_NUM_DEVICES, CPU_NUM_DEVICES, TARRY_MEMORY_LIMIT, TARRY_SPEEDS
  // and TARRY_CUDA_LIBRARY_DIR. An error names the variable at fault.
  static absl::StatusOr<ClientOptions> FromEnvironment();
  // The same for a process of a mesh, which takes its share of the hardware
  // that it has in common with others. Waits for them all. `hostmates` counts
  // the processes on this host, as far as the launcher says.
  static absl::StatusOr<ClientOptions> FromEnvironment(
      std::shared_ptr<Mesh> mesh, int hostmates);

  // The devices that a finished executable needs, whatever the variables count.
  static absl::StatusOr<ClientOptions> ToRun(const proto::Target& target);

  // Of all processes, such as "cpu:0" and "cuda:3".
  std::vector<std::string> DeviceNames() const;
  std::string NameOf(int own_device) const {
    return DeviceNames()[(mesh ? mesh->index() * device_count : 0) +
                         own_device];
  }
};

// One thread at a time may call a client; any thread may wait on an event. Its
// queue runs in order. The processes of a mesh create theirs together.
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
  // In a mesh: an array of `type`, split along `dim`, of which `data` is the
  // part that falls to this process. All devices must get equal parts.
  virtual absl::StatusOr<std::shared_ptr<Array>> UploadPart(
      const ArrayType& type, int64_t dim, const void* data) = 0;
  // Another upload with the data of one that is not placed yet.
  virtual absl::StatusOr<std::shared_ptr<Array>> Duplicate(
      const Array& upload) = 0;

  struct Download {
    std::shared_ptr<Event> event;
    // The whole array, once the event has ended well. Later work leaves it be.
    std::shared_ptr<const std::byte> data;
  };
  // Runs even after a failure, so that good arrays stay readable. An array that
  // is split over a mesh takes all processes, with one `fingerprint`.
  virtual Download StartDownload(std::shared_ptr<Array> array,
                                 uint64_t fingerprint = 0) = 0;

  virtual absl::StatusOr<std::shared_ptr<LoadedExecutable>> Load(
      proto::Executable executable) = 0;

  // Queues an execution, which commits or changes nothing: if it fails, every
  // argument keeps its value, donors included, and the results are garbage.
  // Later executions are then skipped, until one is queued after `Recover`.
  virtual absl::StatusOr<Execution> Execute(
      std::shared_ptr<LoadedExecutable> executable,
      std::vector<std::shared_ptr<Array>> arguments,
      std::vector<uint64_t> scalars, const ExecuteOptions& options = {}) = 0;
  // In a mesh, also takes back the placements that failed executions gave to
  // uploads, since other processes may never have queued them.
  virtual void Recover() = 0;

  // Of the executions that have ended well.
  virtual Counters counters() const = 0;
  virtual void ResetCounters() = 0;
  virtual void ResetPeak() = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_H_
