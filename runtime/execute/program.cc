#include "runtime/execute/program.h"

#include <algorithm>
#include <utility>

#include "runtime/execute/alternative.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// cuBLASLt needs this alignment for its workspace.
constexpr int64_t kWorkspaceAlignment = 256;

// A cache key: the call with each address reduced to its alignment. With
// `deterministic`, `tunable` is cleared, so that the bits never vary.
proto::Step WithoutAddresses(const proto::Step& source, bool deterministic) {
  proto::Step step;
  *step.mutable_call() = source.call();
  *step.mutable_operands() = source.operands();
  *step.mutable_results() = source.results();
  step.mutable_call()->clear_alternative();
  if (deterministic) step.mutable_call()->clear_tunable();
  for (auto* operands : {step.mutable_operands(), step.mutable_results()}) {
    for (proto::Operand& operand : *operands) {
      const int64_t offset = Alignment(operand.address());
      operand.clear_address();
      operand.mutable_address()->set_offset(offset);
    }
  }
  return step;
}

// Shows each run of `function` to the device's profiler.
void Annotate(Thunk::Function& function, const proto::Step& step,
              Device& device) {
  if (!function) return;
  const std::string name(step.label().empty() ? KindOf(step) : step.label());
  function = [name, &device, run = std::move(function)](Pointers pointers,
                                                        std::byte* workspace) {
    absl::Status status;
    device.Annotate(name.c_str(), [&] { status = run(pointers, workspace); });
    return status;
  };
}

}  // namespace

absl::StatusOr<Thunk> ThunkCache::Get(const proto::Executable& executable,
                                      const proto::Step& step) {
  ASSIGN_OR_RETURN(Thunk thunk, Prepare(executable, step));
  thunk.capturable &= !step.has_collective();
  if (device_.is_profiled()) {
    Annotate(thunk.run, step, device_);
    Annotate(thunk.join, step, device_);
  }
  return thunk;
}

absl::StatusOr<Thunk> ThunkCache::Prepare(const proto::Executable& executable,
                                          const proto::Step& step) {
  if (step.has_launch())
    return device_.PrepareLaunch(step.launch(),
                                 executable.kernels(step.launch().kernel()));
  if (step.has_collective()) return device_.PrepareCollective(step);
  if (step.has_copy()) {
    return Thunk{[device = &device_, bytes = step.copy().bytes()](
                     Pointers pointers, std::byte*) {
      return device->Copy(pointers[0], pointers[1], bytes);
    }};
  }
  const proto::Step call =
      WithoutAddresses(step, executable.target().options().deterministic());
  ASSIGN_OR_RETURN(const Alternative alternative, Alternative::Of(step));
  const std::string key = call.SerializeAsString() + alternative.key() +
                          (uses_all_cores_ ? "*" : "");
  if (const Thunk* known = calls_.Find(key)) return *known;
  if (!alternative.empty()) {
    ASSIGN_OR_RETURN(Thunk thunk, alternative.Prepare(executable, device_));
    ASSIGN_OR_RETURN(thunk, device_.PrepareCallOr(call, std::move(thunk)));
    return calls_[key] = thunk;
  }
  ASSIGN_OR_RETURN(const Thunk thunk, device_.PrepareCall(call));
  return calls_[key] = thunk;
}

absl::StatusOr<Program> Program::Prepare(const proto::Executable& owner,
                                         const proto::Executable& signature,
                                         const proto::Program& source,
                                         ThunkCache& thunks) {
  Program program;
  program.first_commit_step_ = source.first_commit_step();
  program.scalars_offset_ = RoundUp(source.arena_bytes(), 64);
  program.scratch_bytes_ =
      program.scalars_offset_ + int64_t{8} * signature.scalar_count();
  program.workspace_offset_ =
      RoundUp(program.scratch_bytes_, kWorkspaceAlignment);

  program.steps_.reserve(source.steps_size());
  for (const proto::Step& step : source.steps()) {
    PreparedStep prepared{.collective = step.has_collective()};
    ASSIGN_OR_RETURN(prepared.thunk, thunks.Get(owner, step));
    for (const proto::Address* address : AddressesOf(step)) {
      prepared.locations.push_back(program.Locate(
          *address, signature.parameters_size(), source.derived_size()));
    }
    if (const int64_t bytes = prepared.thunk.workspace_bytes; bytes > 0) {
      program.scratch_bytes_ =
          std::max(program.scratch_bytes_, program.workspace_offset_ + bytes);
    }
    if (prepared.thunk.is_tuning) {
      program.tuned_steps_.push_back(program.step_count());
    }
    program.steps_.push_back(std::move(prepared));
  }
  for (int i = 0; i < program.first_commit_step_; ++i) {
    if (!program.steps_[i].collective) continue;
    program.gated_steps_.push_back(i);
    if (!program.steps_[i].thunk.join) continue;
    const int last = i + source.steps(i).collective().overlapped_steps();
    program.steps_[last].joins.push_back(i);
  }
  program.gated_steps_.push_back(program.first_commit_step_);
  return program;
}

Program::Location Program::Locate(const proto::Address& address,
                                  int parameter_count,
                                  int derived_count) const {
  switch (address.space()) {
    case proto::Address::PARAMETER:
      return {address.index(), address.offset()};
    case proto::Address::DERIVED:
      return {parameter_count + address.index(), address.offset()};
    case proto::Address::RESULT:
      return {parameter_count + derived_count + address.index(),
              address.offset()};
    case proto::Address::SCALARS:
      return {kScratch, scalars_offset_ + address.offset()};
    case proto::Address::FAULT:
      return {kFault, address.offset()};
    default:
      return {kScratch, address.offset()};
  }
}

bool Program::IsTuning() const {
  // No short circuit: the call also makes a thunk finish its tuning.
  return std::ranges::count_if(tuned_steps_, [&](int step) {
           return steps_[step].thunk.is_tuning();
         }) > 0;
}

absl::Status Program::Record(Device& device, const Frame& frame, bool alone,
                             std::span<const int> breaks, int begin, int end,
                             std::span<Device::Recording> recordings) const {
  const auto ends_before = [&](int step) {
    return step == end || !steps_[step].thunk.capturable ||
           !steps_[step - 1].joins.empty() ||
           (step == first_commit_step_ && !alone) ||
           std::ranges::binary_search(breaks, step);
  };
  for (int next = begin + 1; begin < end; begin = next++) {
    if (!steps_[begin].thunk.capturable) continue;
    while (!ends_before(next)) ++next;
    const auto issue = [&] {
      for (const PreparedStep& step :
           std::span(steps_).first(next).subspan(begin)) {
        RETURN_IF_ERROR(Call(step, step.thunk.run, frame));
      }
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(recordings[begin], device.Record(issue));
  }
  return absl::OkStatus();
}

absl::Status Program::Call(const PreparedStep& step,
                           const Thunk::Function& function,
                           const Frame& frame) const {
  absl::InlinedVector<std::byte*, 32> pointers(step.locations.size());
  std::ranges::transform(step.locations, pointers.begin(), [&](Location at) {
    if (at.base >= 0) return frame.tensors[at.base] + at.offset;
    return (at.base == kScratch ? frame.scratch : frame.fault) + at.offset;
  });
  return function(pointers, frame.scratch + workspace_offset_);
}

absl::Status Program::Run(int begin, int end, const Frame& frame,
                          absl::Status status) const {
  const auto call = [&](const PreparedStep& step, Lap::Kind kind) {
    const bool joins = kind == Lap::Kind::kJoin;
    status.Update(Call(step, joins ? step.thunk.join : step.thunk.run, frame));
    if (frame.timer == nullptr) return;
    frame.timer->EndLap(kind, static_cast<int32_t>(&step - steps_.data()));
  };
  if (frame.timer != nullptr) frame.timer->EndLap(Lap::Kind::kVote);
  for (const PreparedStep& step : std::span(steps_).first(end).subspan(begin)) {
    if (step.collective || (status.ok() && (frame.recordings == nullptr ||
                                            !step.thunk.capturable))) {
      call(step, Lap::Kind::kStep);
    } else if (status.ok()) {
      const auto& recording = (*frame.recordings)[&step - steps_.data()];
      if (recording) status = recording();
    }
    for (const int started : step.joins) {
      call(steps_[started], Lap::Kind::kJoin);
    }
  }
  return status;
}

absl::Status Program::JoinBefore(int step, const Frame& frame) const {
  absl::Status status;
  for (const PreparedStep& later : std::span(steps_).subspan(step)) {
    for (const int started : later.joins) {
      if (started >= step) continue;
      status.Update(Call(steps_[started], steps_[started].thunk.join, frame));
    }
  }
  return status;
}

}  // namespace tarry::runtime
