// The host thread of one device: it carries out the queue, and the commit rule.

#ifndef TARRY_RUNTIME_WORKER_H_
#define TARRY_RUNTIME_WORKER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "runtime/allocator.h"
#include "runtime/client.h"
#include "runtime/completion.h"
#include "runtime/device.h"
#include "runtime/executable.pb.h"
#include "runtime/program.h"
#include "runtime/quorum.h"
#include "runtime/region.h"
#include "runtime/replay.h"
#include "runtime/threads.h"

namespace tarry::runtime {

// One device's part of an array. Once queued, only its worker touches it.
struct Shard {
  Region region;
  // The whole of an upload, until an execution has moved this part.
  Buffer host;
  // Until then, counts the upload against the device's limit.
  std::shared_ptr<void> reservation;
  // The first device's shard of a whole array, until this one has copied it.
  std::shared_ptr<const Shard> original;
  // All are null for a result that was never computed.
  Buffer buffer;
};

struct Loaded final : LoadedExecutable {
  proto::Executable executable;
  // On any device.
  bool has_checks = false;
  // Whether the first device runs it for all: they share the host's memory, and
  // would only compute the same.
  bool solo = false;
  // What one execution adds to the counters, but for flops and bytes.
  Counters counts;
  // Each worker prepares its own, when it first runs it.
  std::vector<std::optional<Program>> programs;
  // Beside them, on a device that can record its work.
  std::vector<std::optional<Replay>> replays;
  // Of its latest execution on a lone CPU device: whether it took little time,
  // and whether a download came next.
  std::atomic<bool> was_brief = false;
  bool was_read = false;

  // Which of the executable's programs a device runs.
  int ProgramOf(int device) const {
    return executable.programs_size() == 1 ? 0 : device;
  }
};

struct Invocation {
  std::shared_ptr<Loaded> loaded;
  std::vector<std::shared_ptr<Shard>> arguments;
  std::vector<std::shared_ptr<Shard>> results;
  // Which arguments cannot be overwritten, as when one is passed twice.
  std::vector<bool> preserved;
  std::vector<uint64_t> scalars;
  // Counts the calls of `Client::Recover`. A failure dooms the rest of its era.
  int64_t era = 0;
  std::optional<uint64_t> fingerprint;  // As in `ExecuteOptions`.
  std::vector<std::shared_ptr<Event>> clearances;
  std::shared_ptr<Timing> timing;
  // Whether an argument may yet have to be copied from its `original`.
  bool copies_originals = false;
};

// The download of an array that is split over a mesh.
struct Collection {
  uint64_t fingerprint = 0;
  std::vector<Region> regions;  // Of all devices.
  int64_t budget_bytes = 0;     // Of each device's memory.
  // The shards, back to back. Null if there was no memory for them.
  Buffer shards;
};

// What a record of `device` that shows a fault says of its execution.
Outcome Interpret(const FaultRecord& fault, const Loaded& loaded, int device);

class Worker {
 public:
  // `index` and `device_count` are within this process.
  Worker(std::unique_ptr<Device> device, int index, int device_count,
         Quorum& quorum);

  Device& device() const { return *device_; }

  // As in `Device`.
  void Prefetch(Buffer lent, int64_t bytes);
  // Every device's worker must be given every execution that is not solo.
  void Execute(Invocation invocation, std::shared_ptr<Completion> completion);
  // Fills in the shard's region of `whole`. A null shard only keeps the order.
  void Download(std::shared_ptr<Shard> shard, Buffer whole,
                std::shared_ptr<Completion> completion);
  void Collect(std::shared_ptr<Shard> shard,
               std::shared_ptr<const Collection> collection,
               std::shared_ptr<Completion> completion);

 private:
  // Whether the caller's thread may do this one's work.
  bool IsPortable() const;
  void Submit(WorkQueue::Job job, bool better_here);
  absl::Status Start();
  absl::Status Run(const Invocation& invocation);
  // Here the host, not the device, decides on the commit: a collective that was
  // cut short leaves nothing on the device to go by.
  Outcome RunInMesh(const Invocation& invocation);
  absl::Status ShareFault();
  // In worker_rank.cc. `reached` is the first step that has not been issued.
  Outcome RunAsRank(const Invocation& invocation);
  Outcome ComputeAsRank(const Invocation& invocation, const Frame& frame,
                        int& reached);
  absl::Status AwaitClearance(Event& clearance, const Program& program,
                              const Frame& frame, int step);
  // Waits for the device's work so far.
  absl::StatusOr<FaultRecord> Settle(bool read_fault);
  absl::Status RunCollection(Shard& shard, const Collection& collection);
  // Once the reads so far have ended. `target` is what they write.
  void FinishReading(absl::Status issued, Buffer target,
                     std::shared_ptr<Completion> completion);
  // All that can fail for lack of memory. `scratch` keeps the frame's alive.
  absl::Status Bind(const Invocation& invocation, Frame& frame,
                    Buffer& scratch);
  absl::Status Prepare(const Invocation& invocation);
  // These use the `reserved` memory, where there is any.
  absl::Status BindResults(const Invocation& invocation, Frame& frame,
                           std::span<Buffer> reserved);
  absl::Status MoveToDevice(Shard& shard, Buffer reserved = nullptr);
  absl::Status Commit(const Invocation& invocation, const Frame& frame);
  absl::Status Read(const Shard& shard, std::byte* whole);

  const std::unique_ptr<Device> device_;
  const int index_;
  const int device_count_;
  Quorum& quorum_;
  RoutineCache routines_;
  std::optional<Routine> share_fault_;
  std::optional<absl::Status> started_;
  int64_t era_ = -1;
  bool era_failed_ = false;
  std::weak_ptr<Loaded> last_submitted_;  // For the caller's thread.
  WorkQueue queue_;  // Last, so that it drains before the rest is destroyed.
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_WORKER_H_
