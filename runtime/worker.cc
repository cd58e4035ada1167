#include "runtime/worker.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "runtime/cuda/nvtx.h"
#include "runtime/topology.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// Sleeping and waking two threads, with cold caches, adds a fifth to this.
constexpr absl::Duration kBrief = absl::Microseconds(500);
constexpr int64_t kBriefDownloadBytes = 1 << 20;

absl::Status NoValueError() {
  return absl::FailedPreconditionError(
      "the array is a result of an execution that failed");
}

absl::Status RunAndJoin(const Routine& routine, Pointers pointers,
                        std::byte* workspace) {
  absl::Status status = routine.run(pointers, workspace);
  if (routine.join) status.Update(routine.join(pointers, workspace));
  return status;
}

}  // namespace

Outcome Interpret(const FaultRecord& fault, const Loaded& loaded, int device) {
  const proto::Program& program =
      loaded.executable.programs(loaded.ProgramOf(device));
  if (fault.check < 0 || fault.check >= program.checks_size()) {
    return {SkippedError()};
  }
  const proto::Check& check = program.checks(static_cast<int>(fault.check));
  return {absl::OutOfRangeError(absl::StrReplaceAll(
              check.message(), {{"{}", absl::StrCat(fault.value)}})),
          check.origin()};
}

Worker::Worker(std::unique_ptr<Device> device, int index, int device_count,
               Quorum& quorum)
    : device_(std::move(device)),
      index_(index),
      device_count_(device_count),
      quorum_(quorum),
      routines_(*device_),
      queue_("tarry " + device_->name()) {}

bool Worker::IsPortable() const {
  return index_ == 0 && quorum_.mesh() == nullptr &&
         device_->uses_host_memory();
}

void Worker::Submit(WorkQueue::Job job, bool better_here) {
  if (better_here && IsPortable()) return queue_.RunOrPush(std::move(job));
  queue_.Push(std::move(job));
}

void Worker::Prefetch(Buffer lent, int64_t bytes) {
  queue_.Push([this, lent = std::move(lent), bytes] {
    device_->Prefetch(lent, bytes);
  });
}

void Worker::Execute(Invocation invocation,
                     std::shared_ptr<Completion> completion) {
  // The caller would only wait for it.
  const bool better_here = std::exchange(invocation.loaded->was_read, false) &&
                           invocation.loaded->was_brief &&
                           (device_count_ == 1 || invocation.loaded->solo);
  last_submitted_ = invocation.loaded;
  auto job = [this, invocation = std::move(invocation),
              completion = std::move(completion)]() mutable {
    const cuda::NvtxRange range("tarry execution");
    const bool in_mesh = quorum_.mesh() != nullptr;
    const absl::Time start = absl::Now();
    Outcome issued = in_mesh ? RunInMesh(invocation) : Outcome{Run(invocation)};
    invocation.loaded->was_brief =
        issued.status.ok() && absl::Now() - start < kBrief;
    era_failed_ |= !issued.status.ok();
    std::shared_ptr<Loaded> loaded = std::move(invocation.loaded);
    std::shared_ptr<Timing> timing = std::move(invocation.timing);
    // Whoever sees the execution end must find its memory free.
    invocation = {};
    const bool read_fault = loaded->has_checks && !in_mesh;
    device_->Finish(
        read_fault,
        [index = index_, issued = std::move(issued), loaded = std::move(loaded),
         timing = std::move(timing), completion = std::move(completion)](
            absl::Status ran, const FaultRecord& fault) {
          if (timing) timing->devices[index].Stop();
          if (!ran.ok() && !absl::IsUnavailable(issued.status)) {
            return completion->Report(index, {std::move(ran)});
          }
          const bool blameless =
              issued.status.ok() || absl::IsAborted(issued.status);
          completion->Report(index, blameless && fault.failed != 0
                                        ? Interpret(fault, *loaded, index)
                                        : issued);
        });
  };
  Submit(std::move(job), better_here);
}

void Worker::Download(std::shared_ptr<Shard> shard, Buffer whole,
                      std::shared_ptr<Completion> completion) {
  const std::shared_ptr<Loaded> last = last_submitted_.lock();
  if (last != nullptr) last->was_read = true;
  // Only the device's own thread may be the one to start it.
  const bool better_here = last != nullptr && shard != nullptr &&
                           shard->region.bytes() < kBriefDownloadBytes;
  auto job = [this, shard = std::move(shard), whole = std::move(whole),
              completion = std::move(completion)]() mutable {
    absl::Status issued = Start();
    if (issued.ok() && shard != nullptr) issued = Read(*shard, whole.get());
    shard.reset();
    FinishReading(std::move(issued), std::move(whole), std::move(completion));
  };
  Submit(std::move(job), better_here);
}

void Worker::Collect(std::shared_ptr<Shard> shard,
                     std::shared_ptr<const Collection> collection,
                     std::shared_ptr<Completion> completion) {
  queue_.Push([this, shard = std::move(shard),
               collection = std::move(collection),
               completion = std::move(completion)]() mutable {
    absl::Status issued = RunCollection(*shard, *collection);
    shard.reset();
    FinishReading(std::move(issued), collection->shards, std::move(completion));
  });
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
  return *started_;
}

absl::Status Worker::Run(const Invocation& invocation) {
  Frame frame;
  Buffer scratch;
  const auto agree = [&](absl::Status status) {
    return invocation.loaded->solo ? status : quorum_.Agree(std::move(status));
  };
  // The others may read the first device's arguments once it has bound them.
  const bool leads = invocation.copies_originals && index_ == 0;
  if (invocation.copies_originals) {
    RETURN_IF_ERROR(
        agree(leads ? Bind(invocation, frame, scratch) : absl::OkStatus()));
  }
  RETURN_IF_ERROR(
      agree(leads ? absl::OkStatus() : Bind(invocation, frame, scratch)));

  const Program& program = *invocation.loaded->programs[index_];
  absl::Status status = program.Compute(frame, program.Begin(frame));
  if (invocation.loaded->has_checks) status.Update(device_->GuardCommit());
  // This also keeps a device from allocating for the next execution, which may
  // stall the driver, until all have issued this one's collectives.
  RETURN_IF_ERROR(agree(status));
  return Commit(invocation, frame);
}

Outcome Worker::RunInMesh(const Invocation& invocation) {
  if (!invocation.clearances.empty()) return RunAsRank(invocation);
  Mesh& mesh = *quorum_.mesh();
  const Loaded& loaded = *invocation.loaded;
  const bool together = invocation.fingerprint.has_value();
  Frame frame;
  Buffer scratch;
  const absl::Status bound = Bind(invocation, frame, scratch);
  // The other processes skip it too, or have not queued it.
  if (era_failed_) return {SkippedError()};
  absl::Status status = quorum_.Agree(bound);
  const bool ready = status.ok();
  Ballot ballot;
  if (together) {
    ballot =
        quorum_.Cast(index_, *invocation.fingerprint, loaded.has_checks, bound);
  }
  // The answer travels meanwhile.
  if (ready) status = loaded.programs[index_]->Begin(frame);
  bool checks = loaded.has_checks;
  if (together) {
    const absl::StatusOr<bool> counted = quorum_.Count(ballot);
    if (!counted.ok()) return {counted.status()};
    checks = *counted;
  }
  if (!ready) return {status};

  const Program& program = *loaded.programs[index_];
  status = program.Compute(frame, status);
  if (together && checks) status.Update(ShareFault());
  absl::StatusOr<FaultRecord> fault = FaultRecord();
  if (checks || loaded.counts.collectives > 0) fault = Settle(checks);
  status.Update(fault.status());
  if (together) status = status.ok() ? mesh.status() : Blame(mesh, status);
  status = quorum_.Agree(status);
  if (!status.ok()) return {status};
  if (fault->failed == 0) return {quorum_.Agree(Commit(invocation, frame))};
  Outcome outcome = Interpret(*fault, loaded, index_);
  return together ? quorum_.FindCause(index_, std::move(outcome)) : outcome;
}

absl::Status Worker::ShareFault() {
  if (!share_fault_) {
    proto::AllReduce reduce;
    reduce.set_dtype(proto::I64);
    reduce.set_combiner(proto::AllReduce::MAX);
    reduce.add_parts()->set_count(1);
    ASSIGN_OR_RETURN(share_fault_, device_->Prepare(reduce));
  }
  std::byte* flag = device_->fault_record();
  return RunAndJoin(*share_fault_, {{flag, flag}}, nullptr);
}

absl::StatusOr<FaultRecord> Worker::Settle(bool read_fault) {
  absl::StatusOr<FaultRecord> result;
  absl::Notification settled;
  device_->Finish(read_fault, [&](absl::Status ran, const FaultRecord& fault) {
    result = ran.ok() ? absl::StatusOr<FaultRecord>(fault) : std::move(ran);
    settled.Notify();
  });
  settled.WaitForNotification();
  return result;
}

// The shards go round in slices, since no device may have room for them all.
absl::Status Worker::RunCollection(Shard& shard, const Collection& collection) {
  const std::vector<Region>& regions = collection.regions;
  const int64_t count = std::ssize(regions), largest = regions[0].bytes();
  Routine gather;
  Buffer staging;
  const int64_t slice = std::clamp<int64_t>(
      collection.budget_bytes / (count + 1), 1, std::max<int64_t>(largest, 1));
  const auto prepare = [&]() -> absl::Status {
    RETURN_IF_ERROR(Start());
    if (!collection.shards) {
      return absl::ResourceExhaustedError("out of memory on the host");
    }
    RETURN_IF_ERROR(MoveToDevice(shard));
    proto::AllGather step;
    step.mutable_tensor()->set_dtype(proto::U8);
    step.mutable_tensor()->add_sizes(count * slice);
    step.mutable_tensor()->set_split_unit(slice);
    ASSIGN_OR_RETURN(gather, device_->Prepare(step));
    ASSIGN_OR_RETURN(staging,
                     device_->allocator().Allocate((count + 1) * slice));
    return absl::OkStatus();
  };
  const Ballot ballot = quorum_.Cast(index_, collection.fingerprint,
                                     /*has_checks=*/false, prepare());
  RETURN_IF_ERROR(quorum_.Count(ballot).status());

  std::byte* const own = staging.get() + count * slice;
  absl::Status status;
  for (int64_t done = 0; done < largest; done += slice) {
    const auto bytes_of = [&](const Region& region) {
      return std::clamp<int64_t>(region.bytes() - done, 0, slice);
    };
    if (const int64_t bytes = bytes_of(shard.region); bytes > 0) {
      status.Update(device_->Copy(shard.buffer.get() + done, own, bytes));
    }
    status.Update(RunAndJoin(gather, {{own, staging.get()}}, nullptr));
    for (int64_t i = 0, start = 0; index_ == 0 && i < count; ++i) {
      status.Update(device_->Read(
          staging.get() + i * slice,
          {.offset = start + done, .row_bytes = bytes_of(regions[i])},
          collection.shards.get()));
      start += regions[i].bytes();
    }
    status.Update(Settle(/*read_fault=*/false).status());
  }
  Mesh& mesh = *quorum_.mesh();
  return status.ok() ? mesh.status() : Blame(mesh, status);
}

absl::Status Worker::Bind(const Invocation& invocation, Frame& frame,
                          Buffer& scratch) {
  const bool new_era = std::exchange(era_, invocation.era) != invocation.era;
  if (new_era) era_failed_ = false;
  RETURN_IF_ERROR(Start());
  if (new_era) RETURN_IF_ERROR(device_->ClearFault());
  if (era_failed_) return SkippedError();
  if (invocation.timing) {
    frame.timer = &invocation.timing->devices[index_];
    frame.timer->Start(device_->NewStopwatch());
  }

  std::optional<Program>& program = invocation.loaded->programs[index_];
  std::optional<Replay>& replay = invocation.loaded->replays[index_];
  if (!program.has_value()) RETURN_IF_ERROR(Prepare(invocation));

  frame.fault = device_->fault_record();
  const size_t count = invocation.arguments.size();
  frame.tensors.reserve(count + invocation.results.size());
  for (const std::shared_ptr<Shard>& argument : invocation.arguments) {
    frame.tensors.push_back(argument->buffer.get());
  }
  std::vector<Buffer> reserved;
  if (replay) reserved = replay->Reserve(frame.tensors);
  for (size_t i = 0; i < count; ++i) {
    if (frame.tensors[i] != nullptr) continue;
    Shard& argument = *invocation.arguments[i];
    RETURN_IF_ERROR(
        MoveToDevice(argument, replay ? std::move(reserved[i]) : nullptr));
    frame.tensors[i] = argument.buffer.get();
  }
  RETURN_IF_ERROR(BindResults(invocation, frame,
                              std::span(reserved).subspan(replay ? count : 0)));
  const bool is_timed = program->IsOnTrial() || frame.timer != nullptr;
  ASSIGN_OR_RETURN(
      scratch,
      replay ? replay->Bind(frame, /*step_by_step=*/is_timed)
             : device_->allocator().Allocate(program->scratch_bytes(),
                                             Allocator::Lifetime::kBrief));
  frame.scratch = scratch.get();

  const auto scalars = std::as_bytes(std::span(invocation.scalars));
  RETURN_IF_ERROR(device_->Write(scalars.data(),
                                 {.row_bytes = std::ssize(scalars)},
                                 frame.scratch + program->scalars_offset()));
  if (frame.timer != nullptr) frame.timer->EndLap(Lap::Kind::kBind);
  return absl::OkStatus();
}

absl::Status Worker::Prepare(const Invocation& invocation) {
  Loaded& loaded = *invocation.loaded;
  const int own = loaded.ProgramOf(index_);
  std::optional<Program>& program = loaded.programs[index_];
  ASSIGN_OR_RETURN(program,
                   Program::Prepare(loaded.executable, own, routines_));
  // One launch gains nothing from being replayed.
  if (!device_->can_record() || program->step_count() < 2) {
    return absl::OkStatus();
  }
  std::vector<int64_t> bytes;
  for (const auto* shards : {&invocation.arguments, &invocation.results}) {
    for (const auto& shard : *shards) bytes.push_back(shard->region.bytes());
  }
  loaded.replays[index_].emplace(
      *device_, *program, std::move(bytes),
      loaded.executable.programs(own).donors(),
      /*alone=*/device_count_ == 1 && quorum_.mesh() == nullptr);
  return absl::OkStatus();
}

absl::Status Worker::Commit(const Invocation& invocation, const Frame& frame) {
  RETURN_IF_ERROR(invocation.loaded->programs[index_]->Commit(frame));
  std::optional<Replay>& replay = invocation.loaded->replays[index_];
  return replay ? replay->Deliver(frame) : absl::OkStatus();
}

absl::Status Worker::BindResults(const Invocation& invocation, Frame& frame,
                                 std::span<Buffer> reserved) {
  const Loaded& loaded = *invocation.loaded;
  const auto& donors =
      loaded.executable.programs(loaded.ProgramOf(index_)).donors();
  Allocator& allocator = device_->allocator();
  for (int i = 0; i < donors.size(); ++i) {
    Shard& result = *invocation.results[i];
    const int donor = donors[i];
    if (!reserved.empty() && reserved[i] != nullptr) {
      result.buffer = std::move(reserved[i]);
    } else if (donor < 0) {
      ASSIGN_OR_RETURN(result.buffer,
                       allocator.Allocate(result.region.bytes()));
    } else if (invocation.preserved[donor]) {
      const int64_t bytes = invocation.arguments[donor]->region.bytes();
      ASSIGN_OR_RETURN(result.buffer, allocator.Allocate(bytes));
      RETURN_IF_ERROR(
          device_->Copy(frame.tensors[donor], result.buffer.get(), bytes));
      frame.tensors[donor] = result.buffer.get();
    } else {
      result.buffer = invocation.arguments[donor]->buffer;
    }
    frame.tensors.push_back(result.buffer.get());
  }
  return absl::OkStatus();
}

absl::Status Worker::MoveToDevice(Shard& shard, Buffer reserved) {
  if (shard.buffer != nullptr) return absl::OkStatus();
  const Buffer& source = shard.original ? shard.original->buffer : shard.host;
  if (source == nullptr) return NoValueError();
  Allocator& allocator = device_->allocator();
  const int64_t bytes = shard.region.bytes();
  shard.reservation.reset();
  const bool whole = shard.region.pitch == 0;
  // Nothing overwrites it until all other devices have their copies.
  if (whole && (device_count_ == 1 || IsPortable()) &&
      device_->uses_host_memory()) {
    ASSIGN_OR_RETURN(shard.buffer, allocator.Adopt(shard.host, bytes));
  } else {
    Buffer buffer = std::move(reserved);
    if (buffer == nullptr) {
      ASSIGN_OR_RETURN(buffer, allocator.Allocate(bytes));
    }
    RETURN_IF_ERROR(device_->Send(source, shard.region, buffer.get()));
    shard.buffer = std::move(buffer);
  }
  shard.host.reset();
  shard.original.reset();
  return absl::OkStatus();
}

absl::Status Worker::Read(const Shard& shard, std::byte* whole) {
  const Region& region = shard.region;
  if (shard.buffer != nullptr) {
    return device_->Read(shard.buffer.get(), region, whole);
  }
  if (shard.host == nullptr) return NoValueError();
  for (int64_t row = 0; row < region.rows; ++row) {
    const int64_t offset = region.offset + row * region.pitch;
    std::copy_n(shard.host.get() + offset, region.row_bytes, whole + offset);
  }
  return absl::OkStatus();
}

}  // namespace tarry::runtime
