#include "runtime/execute/worker.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/time/clock.h"
#include "runtime/device/interop.h"
#include "runtime/distributed/topology.h"
#include "runtime/execute/gate.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// A shorter execution may run on the caller's thread. Handing it to another
// thread would cost about a fifth of this time.
constexpr absl::Duration kBrief = absl::Microseconds(500);
constexpr int64_t kBriefDownloadBytes = 1 << 20;

// Ends the previews that an execution has not reached.
void SkipPreviews(const Invocation& invocation) {
  for (const PreviewRequest& preview : invocation.previews) {
    if (preview.completion) preview.completion->Report(0, {SkippedError()});
  }
}

}  // namespace

Worker::Worker(std::unique_ptr<Device> device, int index, int device_count,
               Quorum& quorum)
    : device_(std::move(device)),
      index_(index),
      device_count_(device_count),
      quorum_(quorum),
      thunks_(*device_),
      head_start_(*device_),
      queue_("tarry " + device_->name()) {}

bool Worker::CanRunInline() const {
  return index_ == 0 && quorum_.mesh() == nullptr &&
         device_->uses_host_memory();
}

void Worker::Submit(WorkQueue::Job job, bool prefer_inline) {
  if (prefer_inline && CanRunInline()) return queue_.RunOrPush(std::move(job));
  queue_.Push(std::move(job));
}

void Worker::Prefetch(Buffer lent, int64_t bytes) {
  queue_.Push([this, lent = std::move(lent), bytes] {
    device_->Prefetch(lent, bytes);
  });
}

void Worker::Execute(Invocation invocation,
                     std::shared_ptr<Completion> completion) {
  // Run inline if the caller is likely to wait for this short execution anyway.
  const bool prefer_inline =
      std::exchange(invocation.loaded->was_read, false) &&
      invocation.loaded->was_brief &&
      (device_count_ == 1 || invocation.loaded->first_device_only);
  last_submitted_ = invocation.loaded;
  auto job = [this, invocation = std::move(invocation),
              completion = std::move(completion)]() mutable {
    const bool in_mesh = quorum_.mesh() != nullptr;
    const absl::Time start = absl::Now();
    Outcome issued;
    device_->Annotate("tarry execution", [&] { issued = Run(invocation); });
    SkipPreviews(invocation);
    invocation.loaded->was_brief =
        issued.status.ok() && absl::Now() - start < kBrief;
    generation_failed_ |= !issued.status.ok();
    std::shared_ptr<LoadedExecutable> loaded = std::move(invocation.loaded);
    std::shared_ptr<Timing> timing = std::move(invocation.timing);
    const int64_t generation = invocation.generation;
    // Release the buffers before any waiter sees the execution end.
    invocation = {};
    const bool read_fault = loaded->has_checks && !in_mesh;
    device_->Finish(
        read_fault,
        [index = index_, faulted = head_start_.faulted_generation(), generation,
         issued = std::move(issued), loaded = std::move(loaded),
         timing = std::move(timing), completion = std::move(completion)](
            absl::Status ran, const FaultRecord& fault) {
          if (timing) timing->devices[index].Stop();
          if (fault.failed != 0) *faulted = generation;
          if (!ran.ok() && !absl::IsUnavailable(issued.status)) {
            return completion->Report(index, {std::move(ran)});
          }
          const bool blameless =
              issued.status.ok() || absl::IsAborted(issued.status);
          completion->Report(
              index, blameless && fault.failed != 0
                         ? OutcomeOfFault(fault, loaded->ProgramOf(index))
                         : issued);
        });
  };
  Submit(std::move(job), prefer_inline);
}

void Worker::Advance(Invocation stage, int end) {
  queue_.Push([this, stage = std::move(stage), end]() mutable {
    device_->Annotate("tarry head start", [&] {
      // After an error, the execution starts afresh if it is ever queued.
      const absl::Status status = RunStage(stage, end);
      if (!status.ok()) head_start_.Abandon();
      if (absl::IsResourceExhausted(status)) stage.loaded->lacked_room = true;
    });
    SkipPreviews(stage);
  });
}

void Worker::AbandonHeadStart(std::shared_ptr<Completion> completion) {
  queue_.Push([this, completion = std::move(completion)]() mutable {
    head_start_.Abandon();
    FinishReading(absl::OkStatus(), nullptr, std::move(completion));
  });
}

void Worker::Download(std::shared_ptr<Shard> shard, Buffer whole,
                      std::shared_ptr<Completion> completion) {
  const std::shared_ptr<LoadedExecutable> last = last_submitted_.lock();
  if (last != nullptr) last->was_read = true;
  // Only the device's own thread may start it, so a download runs inline only
  // after an execution has been submitted.
  const bool prefer_inline = last != nullptr && shard != nullptr &&
                             shard->layout.bytes() < kBriefDownloadBytes;
  auto job = [this, shard = std::move(shard), whole = std::move(whole),
              completion = std::move(completion)]() mutable {
    absl::Status issued = Start();
    if (issued.ok() && shard != nullptr) issued = Read(*shard, whole.get());
    shard.reset();
    FinishReading(std::move(issued), std::move(whole), std::move(completion));
  };
  Submit(std::move(job), prefer_inline);
}

void Worker::DownloadFromMesh(std::shared_ptr<Shard> shard,
                              std::shared_ptr<const MeshDownload> download,
                              std::shared_ptr<Completion> completion) {
  queue_.Push([this, shard = std::move(shard), download = std::move(download),
               completion = std::move(completion)]() mutable {
    absl::Status issued = RunMeshDownload(*shard, *download);
    shard.reset();
    FinishReading(std::move(issued), download->shards, std::move(completion));
  });
}

void Worker::Visit(std::shared_ptr<Shard> shard,
                   std::function<absl::Status()> visit,
                   std::shared_ptr<Completion> completion) {
  auto job = [this, shard = std::move(shard), visit = std::move(visit),
              completion = std::move(completion)]() mutable {
    absl::Status issued = Start();
    if (issued.ok() && shard != nullptr) issued = MoveToDevice(*shard);
    if (issued.ok()) issued = visit();
    shard.reset();
    visit = nullptr;
    FinishReading(std::move(issued), nullptr, std::move(completion));
  };
  Submit(std::move(job), /*prefer_inline=*/!last_submitted_.expired());
}

void Worker::FinishReading(absl::Status issued, Buffer target,
                           std::shared_ptr<Completion> completion) {
  device_->Finish(
      /*read_fault=*/false,
      [index = index_, issued = std::move(issued), target = std::move(target),
       completion = std::move(completion)](const absl::Status& ran,
                                           const FaultRecord&) {
        completion->Report(index, {issued.ok() ? ran : issued});
      });
}

absl::Status Worker::Start() {
  if (!started_.has_value()) started_ = device_->Start();
  RETURN_IF_ERROR(*started_);
  return device_->interop().AwaitBorrowers();
}

Outcome Worker::Run(Invocation& invocation) {
  Progress progress;
  if (invocation.has_head_start) progress = head_start_.Resume();
  head_start_.StepAside();
  const std::unique_ptr<Gate> gate =
      GateFor({*device_, index_, quorum_, invocation, progress.frame,
               generation_failed_});
  const int step_count = invocation.loaded->ProgramOf(index_).steps_size();
  absl::Status status = gate->Admit([&] {
    absl::Status bound = Bind(invocation, progress, step_count);
    if (!absl::IsResourceExhausted(bound) || !head_start_.is_open())
      return bound;
    head_start_.Abandon();
    progress = {};
    for (const auto& result : invocation.results) result->buffer = nullptr;
    return Bind(invocation, progress, step_count);
  });
  if (!status.ok()) {
    const bool is_check = absl::IsOutOfRange(status);
    return {std::move(status), is_check ? progress.failed_check : std::nullopt};
  }

  const Program& program = *invocation.loaded->programs[index_];
  for (const int step : program.gated_steps()) {
    status = Issue(invocation, progress, step, std::move(status));
    const bool commits = step == program.first_commit_step();
    Outcome verdict = commits ? gate->BeforeCommit(status)
                              : gate->BeforeCollective(step, status);
    if (!verdict.status.ok()) return verdict;
  }

  status = Issue(invocation, progress, step_count);
  std::optional<Replay>& replay = invocation.loaded->replays[index_];
  if (status.ok() && replay) status = replay->Finish(progress.frame);
  return {gate->AfterCommit(std::move(status))};
}

absl::Status Worker::RunStage(Invocation& stage, int end) {
  // A program is prepared by an execution that has all its arguments.
  if (stage.has_head_start != head_start_.is_open() ||
      !stage.loaded->programs[index_]) {
    return SkippedError();
  }
  Progress progress = head_start_.Resume();
  absl::Status status = Bind(stage, progress, end);
  if (status.ok()) status = Issue(stage, progress, end);
  progress.derived.insert(progress.derived.end(), stage.derived.begin(),
                          stage.derived.end());
  head_start_.Pause(stage, std::move(progress));
  return status;
}

absl::Status Worker::Issue(Invocation& invocation, Progress& progress, int end,
                           absl::Status status) {
  const Program& program = *invocation.loaded->programs[index_];
  const auto run_until = [&](int step) {
    status = program.Run(std::exchange(progress.step, step), step,
                         progress.frame, std::move(status));
  };
  for (PreviewRequest& preview : invocation.previews) {
    if (!preview.completion || preview.step > end) continue;
    run_until(preview.step);
    if (!status.ok()) break;
    const auto results =
        std::span(progress.frame.tensors).last(invocation.results.size());
    absl::Status issued = device_->Read(
        results[preview.result], invocation.results[preview.result]->layout,
        preview.host.get());
    device_->Finish(invocation.loaded->has_checks,
                    [issued = std::move(issued), host = preview.host,
                     completion = std::move(preview.completion)](
                        absl::Status ran, const FaultRecord& fault) {
                      ran.Update(issued);
                      if (fault.failed != 0) ran.Update(SkippedError());
                      completion->Report(0, {std::move(ran)});
                    });
  }
  run_until(end);
  return status;
}

// All-gathers the shards in slices, since they may not all fit on one device.
absl::Status Worker::RunMeshDownload(Shard& shard,
                                     const MeshDownload& download) {
  const std::vector<ShardLayout>& layouts = download.layouts;
  const int64_t count = std::ssize(layouts), largest = layouts[0].bytes();
  Thunk gather;
  Buffer staging;
  const int64_t slice = std::clamp<int64_t>(download.budget_bytes / (count + 1),
                                            1, std::max<int64_t>(largest, 1));
  const auto prepare = [&]() -> absl::Status {
    RETURN_IF_ERROR(Start());
    if (!download.shards) {
      return absl::ResourceExhaustedError("out of memory on the host");
    }
    RETURN_IF_ERROR(MoveToDevice(shard));
    proto::Step step;
    step.mutable_collective()->set_kind(proto::Collective::ALL_GATHER);
    step.mutable_collective()->set_axes(kAllAxes.to_ulong());
    *step.mutable_collective()->mutable_from() =
        ToProto({.dim = 0, .unit = slice});
    *step.add_operands() = DenseOperand(proto::U8, {{slice}});
    *step.add_results() = DenseOperand(proto::U8, {{count * slice}});
    ASSIGN_OR_RETURN(gather, device_->PrepareCollective(step));
    ASSIGN_OR_RETURN(staging,
                     device_->allocator().Allocate((count + 1) * slice));
    return absl::OkStatus();
  };
  const Ballot ballot = quorum_.Cast(index_, download.fingerprint,
                                     /*has_checks=*/false, prepare());
  RETURN_IF_ERROR(quorum_.Count(ballot).status());

  std::byte* const own = staging.get() + count * slice;
  absl::Status status;
  for (int64_t done = 0; done < largest; done += slice) {
    const auto bytes_of = [&](const ShardLayout& layout) {
      return std::clamp<int64_t>(layout.bytes() - done, 0, slice);
    };
    if (const int64_t bytes = bytes_of(shard.layout); bytes > 0) {
      status.Update(device_->Copy(shard.buffer.get() + done, own, bytes));
    }
    status.Update(gather.RunAndJoin({{own, staging.get()}}, nullptr));
    for (int64_t i = 0, start = 0; index_ == 0 && i < count; ++i) {
      status.Update(device_->Read(
          staging.get() + i * slice,
          {.offset = start + done, .row_bytes = bytes_of(layouts[i])},
          download.shards.get()));
      start += layouts[i].bytes();
    }
    status.Update(Synchronize(*device_).status());
  }
  Mesh& mesh = *quorum_.mesh();
  return status.ok() ? mesh.status() : FailMesh(mesh, status);
}

}  // namespace tarry::runtime
