#include "runtime/worker.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

absl::Status NoValueError() {
  return absl::FailedPreconditionError(
      "the array is a result of an execution that failed");
}

Outcome Interpret(const FaultRecord& fault, const proto::Program& program) {
  if (fault.check < 0 || fault.check >= program.checks_size()) {
    return {SkippedError()};
  }
  const proto::Check& check = program.checks(static_cast<int>(fault.check));
  return {absl::OutOfRangeError(absl::StrReplaceAll(
              check.message(), {{"{}", absl::StrCat(fault.value)}})),
          check.origin()};
}

}  // namespace

Worker::Worker(std::unique_ptr<Device> device, int index, int device_count,
               Rendezvous& peers)
    : device_(std::move(device)),
      index_(index),
      device_count_(device_count),
      peers_(peers),
      routines_(*device_),
      queue_("tarry " + device_->name()) {}

void Worker::Execute(Invocation invocation,
                     std::shared_ptr<Completion> completion) {
  queue_.Push([this, invocation = std::move(invocation),
               completion = std::move(completion)]() mutable {
    absl::Status issued = Run(invocation);
    era_failed_ |= !issued.ok();
    std::shared_ptr<Loaded> loaded = std::move(invocation.loaded);
    // Whoever sees the execution end must find its memory free.
    invocation = {};
    const bool read_fault = loaded->has_checks;
    device_->Finish(
        read_fault,
        [index = index_, issued = std::move(issued), loaded = std::move(loaded),
         completion = std::move(completion)](absl::Status ran,
                                             const FaultRecord& fault) {
          if (!ran.ok()) return completion->Report(index, {std::move(ran)});
          const bool blameless = issued.ok() || absl::IsAborted(issued);
          completion->Report(
              index, blameless && fault.failed != 0
                         ? Interpret(fault, loaded->executable.programs(index))
                         : Outcome{issued});
        });
  });
}

void Worker::Download(std::shared_ptr<Shard> shard, Buffer whole,
                      std::shared_ptr<Completion> completion) {
  queue_.Push([this, shard = std::move(shard), whole = std::move(whole),
               completion = std::move(completion)]() mutable {
    absl::Status issued = Start();
    if (issued.ok() && shard != nullptr) issued = Read(*shard, whole.get());
    shard.reset();
    device_->Finish(
        /*read_fault=*/false,
        [index = index_, issued = std::move(issued), whole = std::move(whole),
         completion = std::move(completion)](const absl::Status& ran,
                                             const FaultRecord&) {
          completion->Report(index, {issued.ok() ? ran : issued});
        });
  });
}

absl::Status Worker::Start() {
  if (!started_.has_value()) started_ = device_->Start();
  return *started_;
}

absl::Status Worker::Run(const Invocation& invocation) {
  Frame frame;
  Buffer scratch;
  RETURN_IF_ERROR(Agree(Bind(invocation, frame, scratch)));

  const Program& program = *invocation.loaded->programs[index_];
  absl::Status status = program.Compute(frame);
  if (invocation.loaded->has_checks) status.Update(device_->GuardCommit());
  // This also keeps a device from allocating for the next execution, which may
  // stall the driver, until all have issued this one's collectives.
  RETURN_IF_ERROR(Agree(status));
  return program.Commit(frame);
}

absl::Status Worker::Bind(const Invocation& invocation, Frame& frame,
                          Buffer& scratch) {
  RETURN_IF_ERROR(Start());
  if (era_ != invocation.era) {
    era_ = invocation.era;
    era_failed_ = false;
    RETURN_IF_ERROR(device_->ClearFault());
  }
  if (era_failed_) return SkippedError();

  Loaded& loaded = *invocation.loaded;
  std::optional<Program>& program = loaded.programs[index_];
  if (!program.has_value()) {
    ASSIGN_OR_RETURN(program,
                     Program::Prepare(loaded.executable, index_, routines_));
  }

  frame.tensors.reserve(invocation.arguments.size() +
                        invocation.results.size());
  for (const std::shared_ptr<Shard>& argument : invocation.arguments) {
    RETURN_IF_ERROR(MoveToDevice(*argument));
    frame.tensors.push_back(argument->buffer.get());
  }
  RETURN_IF_ERROR(BindResults(invocation, frame));
  ASSIGN_OR_RETURN(scratch,
                   device_->allocator().Allocate(program->scratch_bytes(),
                                                 Allocator::Lifetime::kBrief));
  frame.scratch = scratch.get();
  frame.fault = device_->fault_record();

  const auto scalars = std::as_bytes(std::span(invocation.scalars));
  return device_->Write(scalars.data(), {.row_bytes = std::ssize(scalars)},
                        frame.scratch + program->scalars_offset());
}

absl::Status Worker::BindResults(const Invocation& invocation, Frame& frame) {
  const auto& donors = invocation.loaded->executable.programs(index_).donors();
  Allocator& allocator = device_->allocator();
  for (int i = 0; i < donors.size(); ++i) {
    Shard& result = *invocation.results[i];
    const int donor = donors[i];
    if (donor < 0) {
      ASSIGN_OR_RETURN(result.buffer,
                       allocator.Allocate(result.region.bytes()));
    } else if (invocation.repeated[donor]) {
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

absl::Status Worker::MoveToDevice(Shard& shard) {
  if (shard.buffer != nullptr) return absl::OkStatus();
  if (shard.host == nullptr) return NoValueError();
  Allocator& allocator = device_->allocator();
  const int64_t bytes = shard.region.bytes();
  if (device_count_ == 1 && device_->uses_host_memory()) {
    ASSIGN_OR_RETURN(shard.buffer, allocator.Adopt(shard.host, bytes));
  } else {
    ASSIGN_OR_RETURN(Buffer buffer, allocator.Allocate(bytes));
    RETURN_IF_ERROR(
        device_->Write(shard.host.get(), shard.region, buffer.get()));
    shard.buffer = std::move(buffer);
  }
  shard.host.reset();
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

absl::Status Worker::Agree(absl::Status status) {
  const bool all_well = peers_.Agree(status.ok());
  return all_well || !status.ok() ? std::move(status) : SkippedError();
}

}  // namespace tarry::runtime
