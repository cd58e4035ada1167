// The worker's part before an execution's first step: it prepares the program,
// and finds memory and values for its tensors.

#include <span>
#include <utility>

#include "runtime/device/interop.h"
#include "runtime/execute/derivation.h"
#include "runtime/execute/loading.h"
#include "runtime/execute/repadding.h"
#include "runtime/execute/worker.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

absl::Status NoValueError() {
  return absl::FailedPreconditionError(
      "the array is a result of an execution that failed");
}

}  // namespace

absl::Status Worker::Bind(const Invocation& invocation, Progress& progress,
                          int end) {
  Frame& frame = progress.frame;
  const bool is_new_generation =
      std::exchange(generation_, invocation.generation) !=
      invocation.generation;
  if (is_new_generation) generation_failed_ = false;
  RETURN_IF_ERROR(Start());
  thunks_.UseAllCores(invocation.loaded->first_device_only);
  if (is_new_generation) RETURN_IF_ERROR(device_->ClearFault());
  if (generation_failed_) return SkippedError();
  if (invocation.timing) {
    frame.timer = &invocation.timing->devices[index_];
    frame.timer->Start(device_->NewStopwatch());
  }

  std::optional<Program>& program = invocation.loaded->programs[index_];
  std::optional<Replay>& replay = invocation.loaded->replays[index_];
  if (!program.has_value()) RETURN_IF_ERROR(Prepare(invocation));

  RETURN_IF_ERROR(BindMemory(invocation, progress));
  if (replay) RETURN_IF_ERROR(replay->BeginStage(frame, progress.step, end));

  const auto scalars = std::as_bytes(std::span(invocation.scalars));
  RETURN_IF_ERROR(device_->Write(scalars.data(),
                                 {.row_bytes = std::ssize(scalars)},
                                 frame.scratch + program->scalars_offset()));
  if (frame.timer != nullptr) frame.timer->EndLap(Lap::Kind::kBind);
  return absl::OkStatus();
}

absl::Status Worker::BindMemory(const Invocation& invocation,
                                Progress& progress) {
  const Program& program = *invocation.loaded->programs[index_];
  std::optional<Replay>& replay = invocation.loaded->replays[index_];
  Frame& frame = progress.frame;
  const size_t count = invocation.loaded->executable.parameters_size() +
                       invocation.derived.size();
  const size_t known = invocation.arguments.size();
  const size_t first = std::exchange(progress.arguments, known);
  const bool is_late = progress.scratch != nullptr;
  frame.fault = device_->fault_record();
  frame.tensors.resize(count + invocation.results.size());
  for (size_t i = first; i < known; ++i) {
    frame.tensors[i] = invocation.arguments[i]->buffer.get();
  }
  std::vector<Buffer>& reserved = progress.reserved;
  if (replay && !is_late)
    reserved = replay->Reserve(std::span(frame.tensors).first(known));
  reserved.resize(frame.tensors.size());
  for (size_t i = first; i < known; ++i) {
    Buffer block = std::move(reserved[i]);
    if (replay) replay->NoteArgument(i, frame.tensors[i] == nullptr);
    if (frame.tensors[i] != nullptr) continue;
    Shard& argument = *invocation.arguments[i];
    RETURN_IF_ERROR(MoveToDevice(argument, std::move(block)));
    frame.tensors[i] = argument.buffer.get();
  }
  RETURN_IF_ERROR(BindDerived(invocation, progress));
  RETURN_IF_ERROR(
      BindResults(invocation, frame, std::span(reserved).subspan(count)));
  if (is_late) return absl::OkStatus();

  const bool is_timed = program.IsTuning() || frame.timer != nullptr;
  ASSIGN_OR_RETURN(
      progress.scratch,
      replay ? replay->Bind(frame, reserved, /*step_by_step=*/is_timed,
                            invocation.stages.get())
             : device_->allocator().Allocate(program.scratch_bytes(),
                                             Allocator::Lifetime::kBrief));
  frame.scratch = progress.scratch.get();
  return absl::OkStatus();
}

absl::Status Worker::Prepare(const Invocation& invocation) {
  const Loading loading;
  LoadedExecutable& loaded = *invocation.loaded;
  const proto::Program& own = loaded.ProgramOf(index_);
  std::optional<Program>& program = loaded.programs[index_];
  ASSIGN_OR_RETURN(program, Program::Prepare(loaded.executable, own, thunks_));
  if (index_ == 0)
    loaded.workspace_bytes = program->scratch_bytes() - own.arena_bytes();
  // One launch gains nothing from being replayed.
  if (!device_->can_record() || program->step_count() < 2) {
    return absl::OkStatus();
  }
  std::vector<int64_t> bytes;
  bytes.reserve(invocation.arguments.size() + own.derived_size() +
                invocation.results.size());
  for (const auto& shard : invocation.arguments)
    bytes.push_back(shard->layout.bytes());
  for (const proto::Derived& derived : own.derived())
    bytes.push_back(loaded.derivations[derived.derivation()]->result_bytes);
  for (const auto& shard : invocation.results)
    bytes.push_back(shard->layout.bytes());
  loaded.replays[index_].emplace(
      *device_, *program, std::move(bytes), own.donors(),
      /*alone=*/device_count_ == 1 && quorum_.mesh() == nullptr);
  return absl::OkStatus();
}

absl::Status Worker::BindDerived(const Invocation& invocation,
                                 Progress& progress) {
  Frame& frame = progress.frame;
  const std::span<std::byte*> addresses =
      std::span(frame.tensors)
          .subspan(invocation.loaded->executable.parameters_size());
  for (int i = 0; i < std::ssize(invocation.derived); ++i) {
    const DerivedTensor* const tensor = invocation.derived[i].get();
    if (tensor == nullptr || addresses[i] != nullptr) continue;
    if (tensor->buffer == nullptr) {
      if (frame.timer != nullptr) frame.timer->EndLap(Lap::Kind::kBind);
      const Outcome outcome = Derive(invocation, i, *device_, index_, thunks_);
      progress.failed_check = outcome.failed_check;
      RETURN_IF_ERROR(outcome.status);
      if (frame.timer != nullptr) frame.timer->EndLap(Lap::Kind::kDerive, i);
    }
    addresses[i] = tensor->buffer.get();
  }
  return absl::OkStatus();
}

absl::Status Worker::BindResults(const Invocation& invocation, Frame& frame,
                                 std::span<Buffer> reserved) {
  const auto& donors = invocation.loaded->ProgramOf(index_).donors();
  Allocator& allocator = device_->allocator();
  const std::span<std::byte*> addresses =
      std::span(frame.tensors).last(donors.size());
  for (int i = 0; i < donors.size(); ++i) {
    Shard& result = *invocation.results[i];
    const int donor = donors[i];
    if (addresses[i] != nullptr || donor >= std::ssize(invocation.arguments))
      continue;
    if (reserved[i] != nullptr) {
      result.buffer = std::move(reserved[i]);
    } else if (donor < 0) {
      ASSIGN_OR_RETURN(result.buffer,
                       allocator.Allocate(result.layout.bytes()));
    } else if (invocation.preserved[donor]) {
      const int64_t bytes = invocation.arguments[donor]->layout.bytes();
      ASSIGN_OR_RETURN(result.buffer, allocator.Allocate(bytes));
      RETURN_IF_ERROR(
          device_->Copy(frame.tensors[donor], result.buffer.get(), bytes));
      frame.tensors[donor] = result.buffer.get();
    } else {
      result.buffer = invocation.arguments[donor]->buffer;
    }
    addresses[i] = result.buffer.get();
  }
  return absl::OkStatus();
}

absl::Status Worker::MoveToDevice(Shard& shard, Buffer reserved) {
  if (shard.buffer != nullptr) return absl::OkStatus();
  if (shard.repadding) return Repad(shard, std::move(reserved));
  const Buffer& source = shard.original ? shard.original->buffer : shard.host;
  if (source == nullptr) return NoValueError();
  Allocator& allocator = device_->allocator();
  const int64_t bytes = shard.layout.bytes();
  shard.reservation.reset();
  const bool whole = shard.layout.pitch == 0;
  // Use the host copy in place. Other devices copy it before it is overwritten.
  if (whole && (device_count_ == 1 || CanRunInline()) &&
      device_->uses_host_memory()) {
    ASSIGN_OR_RETURN(shard.buffer, allocator.Adopt(shard.host, bytes));
  } else {
    Buffer buffer = std::move(reserved);
    if (buffer == nullptr) {
      ASSIGN_OR_RETURN(buffer, allocator.Allocate(bytes));
    }
    RETURN_IF_ERROR(shard.original
                        ? device_->interop().Insert(source.get(), shard.layout,
                                                    buffer.get())
                        : device_->Send(source, shard.layout, buffer.get()));
    shard.buffer = std::move(buffer);
  }
  shard.host.reset();
  shard.original.reset();
  return absl::OkStatus();
}

absl::Status Worker::Repad(Shard& shard, Buffer buffer) {
  RETURN_IF_ERROR(MoveToDevice(*shard.repadding->source));
  if (buffer == nullptr) {
    ASSIGN_OR_RETURN(buffer,
                     device_->allocator().Allocate(shard.layout.bytes()));
  }
  RETURN_IF_ERROR(shard.repadding->CopyTo(buffer.get(), *device_));
  shard.buffer = std::move(buffer);
  shard.repadding.reset();
  return absl::OkStatus();
}

absl::Status Worker::Read(Shard& shard, std::byte* whole) {
  if (shard.repadding) RETURN_IF_ERROR(MoveToDevice(shard));
  const ShardLayout& layout = shard.layout;
  if (shard.buffer != nullptr) {
    return device_->Read(shard.buffer.get(), layout, whole);
  }
  if (shard.host == nullptr) return NoValueError();
  CopyShard(shard.host.get(), layout, whole, layout);
  return absl::OkStatus();
}

}  // namespace tarry::runtime
