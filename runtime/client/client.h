// The runtime's API: this process's devices, and the work queued on them.

#ifndef TARRY_RUNTIME_CLIENT_CLIENT_H_
#define TARRY_RUNTIME_CLIENT_CLIENT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/device/event.h"
#include "runtime/device/platform.h"
#include "runtime/device/timing.h"
#include "runtime/distributed/mesh.h"
#include "runtime/distributed/network.h"
#include "runtime/execute/counters.h"
#include "runtime/format/executable.pb.h"
#include "support/sharding.h"

namespace tarry::runtime {

struct ArrayType {
  using Sizes = absl::InlinedVector<int64_t, 6>;

  proto::DType dtype = proto::F32;
  Sizes sizes;

  // `tensor` is a message with a dtype and sizes, such as a `proto::Tensor`.
  static ArrayType Of(const auto& tensor) {
    return {tensor.dtype(), {tensor.sizes().begin(), tensor.sizes().end()}};
  }

  bool operator==(const ArrayType&) const = default;
};

// A row-major tensor over all devices. Work that is queued keeps alive what it
// needs, so an array may be dropped at any time. A replicated array may be
// stored with padding, which only its `resident_bytes` show.
class Array {
 public:
  virtual ~Array() = default;
  virtual const ArrayType& type() const = 0;
  // Empty for an upload until an execution uses it. Queuing that execution sets
  // the sharding.
  virtual std::optional<Sharding> sharding() const = 0;
  // The uploaded data. Null once the sharding is confirmed.
  virtual const Buffer& upload() const = 0;
  // Its part of `Client::Memory::resident_bytes`.
  virtual int64_t resident_bytes() const = 0;
  // Whether code outside tarry knows its address, so that it must not move.
  virtual bool is_lent() const = 0;
};

struct LoadedExecutable;
struct Shard;

struct Execution {
  std::vector<std::shared_ptr<Array>> results;
  std::shared_ptr<Event> event;
  bool had_head_start = false;  // See early_launch.h.
};

class EarlyLaunch;
struct Stages;

struct ExecuteOptions {
  // In a mesh, makes the execution collective: before the first collective or
  // the commit, all processes check that their fingerprints match. Without one
  // the execution is local to this process. It may then have collectives only
  // if it was compiled for the devices of one host.
  std::optional<uint64_t> fingerprint;
  // Indices of arguments that keep their values even if they are donated.
  std::vector<int> preserved;
  // Used instead of a fingerprint by a rank, which has one device: for each
  // collective, an event that succeeds once it may run. See execute/gate.h.
  std::vector<std::shared_ptr<Event>> permits;
  // If set, it is filled in by the time the execution ends.
  std::shared_ptr<Timing> timing;
  // May be set if the client has an `EarlyLaunch`.
  std::shared_ptr<const Stages> stages;
  // Set for an executable whose sizes are bounds: see passes/bounds/pad.h. Its
  // arguments may then be smaller than its parameters, and are padded with
  // zeros. The results have these types, and must have zeros as their padding.
  std::optional<std::vector<ArrayType>> result_types;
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
  // Null unless executions may start before all their arguments are known.
  virtual EarlyLaunch* early_launch() { return nullptr; }

  // Has copied `data` by the time it returns.
  virtual absl::StatusOr<std::shared_ptr<Array>> Upload(const ArrayType& type,
                                                        const void* data) = 0;
  // In a mesh: an array of `type`, split along `dim`, of which `data` is the
  // part that falls to this process. All devices must get equal parts.
  virtual absl::StatusOr<std::shared_ptr<Array>> UploadPart(
      const ArrayType& type, int64_t dim, const void* data) = 0;
  // Copies an upload that has no sharding yet.
  virtual absl::StatusOr<std::shared_ptr<Array>> Duplicate(
      const Array& upload) = 0;

  struct Download {
    std::shared_ptr<Event> event;
    // The whole array, once `event` has succeeded. Later work never changes it.
    std::shared_ptr<const std::byte> data;
  };
  // Runs even after a failure, so that valid arrays stay readable. For an array
  // split over hosts, all processes must call this with one `fingerprint`.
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
  // Lets executions run again after a failure. In a mesh, also resets the
  // shardings that failed executions gave to uploads: peers may not have them.
  virtual void Recover() = 0;

  // --- Memory. ---

  // Of one device. Nothing here depends on how far the queue has come.
  struct Memory {
    struct Capacity {
      int64_t bytes = 0;
      // What a plan should leave unused, for workspace and fragmentation.
      int64_t margin_bytes = 0;
    };
    // What can be had; and what could be if no other program used the device.
    Capacity limit, total;
    // Of the arrays that are alive, once the queued work has ended. Uploads
    // that wait are included.
    int64_t resident_bytes = 0;
    bool is_measured = false;  // If not, `limit` may be too high.
  };
  virtual Memory memory() const = 0;
  // Asks the driver what other programs have left. Waits for the queue.
  virtual absl::Status MeasureFreeMemory() = 0;
  // Changes the sharding of an array that this process holds all of, and drops
  // what each device then no longer needs. It sends nothing to other processes,
  // and needs no spare memory on the devices. Waits for the queue. After an
  // error the array is as it was.
  virtual absl::Status Reshard(const std::shared_ptr<Array>& array,
                               const Sharding& sharding) = 0;

  // Drops the derived tensors that are kept between executions. They give way
  // to all else, so `Memory::resident_bytes` leaves them out.
  virtual void DropDerivedTensors() {}

  // --- What lending.h is built on. ---

  virtual Device& first_device() const = 0;
  // Holds uploads and downloads.
  virtual Allocator& host_allocator() const = 0;
  // As `Upload`, but `host` is not copied. A GPU needs it marked as pinned. A
  // CPU takes it over, and may overwrite it.
  virtual absl::StatusOr<std::shared_ptr<Array>> UploadInPlace(
      const ArrayType& type, Buffer host) = 0;
  // The same for a block of `host_allocator`. It reserves no room on the
  // devices, so a checkpoint can wait beside the model that it will replace.
  virtual std::shared_ptr<Array> Stage(const ArrayType& type, Buffer host) = 0;
  // An array that lies in `buffer`, on the first device. Other devices copy it
  // when an execution needs it. Not for a mesh whose processes run in lockstep.
  virtual std::shared_ptr<Array> Wrap(const ArrayType& type, Buffer buffer) = 0;
  // Queues a call on each device's thread, with the device's shard of `array`.
  // A replicated array, or an upload, has a shard for the first device alone.
  // `array` may be null. Runs even after a failure.
  using Visitor = std::function<absl::Status(Device&, const Shard*)>;
  virtual std::shared_ptr<Event> Visit(const std::shared_ptr<Array>& array,
                                       const Visitor& visitor) = 0;

  // Counts successful executions only.
  virtual Counters counters() const = 0;
  virtual void ResetCounters() = 0;
  virtual void ResetPeak() = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_CLIENT_H_
