// The host thread of one device, which carries out its queue.

#ifndef TARRY_RUNTIME_EXECUTE_WORKER_H_
#define TARRY_RUNTIME_EXECUTE_WORKER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "runtime/device/allocator.h"
#include "runtime/device/device.h"
#include "runtime/device/threads.h"
#include "runtime/execute/completion.h"
#include "runtime/execute/head_start.h"
#include "runtime/execute/invocation.h"
#include "runtime/execute/program.h"
#include "runtime/execute/quorum.h"
#include "runtime/execute/replay.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime {

// The download of an array that is split over a mesh.
struct MeshDownload {
  uint64_t fingerprint = 0;
  std::vector<ShardLayout> layouts;  // Of all devices.
  int64_t budget_bytes = 0;          // Of each device's memory.
  // The shards, back to back. Null if there was no memory for them.
  Buffer shards;
};

class Worker {
 public:
  // `index` and `device_count` are within this process.
  Worker(std::unique_ptr<Device> device, int index, int device_count,
         Quorum& quorum);

  Device& device() const { return *device_; }

  // As in `Device`.
  void Prefetch(Buffer lent, int64_t bytes);
  // Every device's worker must be given every execution that is not
  // first_device_only.
  void Execute(Invocation invocation, std::shared_ptr<Completion> completion);
  // Runs the steps of `stage` before `end`, as a head start.
  void Advance(Invocation stage, int end);
  void AbandonHeadStart(std::shared_ptr<Completion> completion);
  // Copies the shard into its part of `whole`. A null shard only keeps order.
  void Download(std::shared_ptr<Shard> shard, Buffer whole,
                std::shared_ptr<Completion> completion);
  void DownloadFromMesh(std::shared_ptr<Shard> shard,
                        std::shared_ptr<const MeshDownload> download,
                        std::shared_ptr<Completion> completion);
  // Moves `shard` to the device, unless it is null, and calls `visit`.
  void Visit(std::shared_ptr<Shard> shard, std::function<absl::Status()> visit,
             std::shared_ptr<Completion> completion);

 private:
  // Whether this worker's jobs may run on the caller's thread.
  bool CanRunInline() const;
  void Submit(WorkQueue::Job job, bool prefer_inline);
  // Begins each job.
  absl::Status Start();
  // The commit protocol: see gate.h.
  Outcome Run(Invocation& invocation);
  absl::Status RunStage(Invocation& stage, int end);
  // Issues the steps before `end`, as `Program::Run` does, and their previews.
  absl::Status Issue(Invocation& invocation, Progress& progress, int end,
                     absl::Status status = {});
  absl::Status RunMeshDownload(Shard& shard, const MeshDownload& download);
  // Reports to `completion` when the issued reads end. Keeps `target` alive.
  void FinishReading(absl::Status issued, Buffer target,
                     std::shared_ptr<Completion> completion);
  // Does all that the steps before `end` need and that can run out of memory.
  absl::Status Bind(const Invocation& invocation, Progress& progress, int end);
  // Gives memory to the tensors that have none yet, and to the scratch block.
  absl::Status BindMemory(const Invocation& invocation, Progress& progress);
  absl::Status Prepare(const Invocation& invocation);
  // Computes the derived tensors that no earlier execution has.
  absl::Status BindDerived(const Invocation& invocation, Progress& progress);
  // These use the `reserved` memory, where there is any.
  absl::Status BindResults(const Invocation& invocation, Frame& frame,
                           std::span<Buffer> reserved);
  absl::Status MoveToDevice(Shard& shard, Buffer reserved = nullptr);
  absl::Status Repad(Shard& shard, Buffer buffer);
  absl::Status Read(Shard& shard, std::byte* whole);

  const std::unique_ptr<Device> device_;
  const int index_;
  const int device_count_;
  Quorum& quorum_;
  ThunkCache thunks_;
  HeadStart head_start_;
  std::optional<absl::Status> started_;
  int64_t generation_ = -1;
  bool generation_failed_ = false;
  std::weak_ptr<LoadedExecutable> last_submitted_;  // For the caller's thread.
  WorkQueue queue_;  // Last, so that it drains before the rest is destroyed.
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_WORKER_H_
