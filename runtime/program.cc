#include "runtime/program.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "runtime/cuda/nvtx.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// What cuBLASLt asks of its workspace.
constexpr int64_t kWorkspaceAlignment = 256;
// Bounds the cache for a program whose sizes keep changing.
constexpr size_t kMaxLibraryCalls = 2048;

void KeepOnlyAlignment(std::initializer_list<proto::Operand*> operands) {
  for (proto::Operand* operand : operands) {
    const int64_t offset = Alignment(operand->address());
    operand->clear_address();
    operand->mutable_address()->set_offset(offset);
  }
}

// Equal for library calls that differ only in where their operands lie. A call
// that is not tunable gives the same bits every time.
proto::Step Describe(const proto::Step& source, bool deterministic) {
  proto::Step step;
  if (source.has_matmul()) {
    proto::Matmul& call = *step.mutable_matmul() = source.matmul();
    KeepOnlyAlignment(
        {call.mutable_lhs(), call.mutable_rhs(), call.mutable_result()});
    if (call.has_bias()) KeepOnlyAlignment({call.mutable_bias()});
    if (deterministic) call.clear_tunable();
  } else {
    proto::Convolution& call = *step.mutable_convolution() =
        source.convolution();
    KeepOnlyAlignment(
        {call.mutable_input(), call.mutable_filter(), call.mutable_output()});
    if (deterministic) call.clear_tunable();
  }
  return step;
}

std::string NameOf(const proto::Step& step) {
  if (!step.label().empty()) return step.label();
  if (IsCollective(step)) return "collective";
  if (step.has_matmul()) return "matmul";
  return step.has_convolution() ? "convolution" : "kernel";
}

}  // namespace

absl::InlinedVector<const proto::Address*, 8> AddressesOf(
    const proto::Step& step) {
  absl::InlinedVector<const proto::Address*, 8> addresses;
  switch (step.kind_case()) {
    case proto::Step::kLaunch:
      for (const proto::Address& buffer : step.launch().buffers()) {
        addresses.push_back(&buffer);
      }
      break;
    case proto::Step::kMatmul:
      addresses = {&step.matmul().lhs().address(),
                   &step.matmul().rhs().address(),
                   &step.matmul().result().address()};
      if (step.matmul().has_bias()) {
        addresses.push_back(&step.matmul().bias().address());
      }
      break;
    case proto::Step::kConvolution:
      return {&step.convolution().input().address(),
              &step.convolution().filter().address(),
              &step.convolution().output().address()};
    case proto::Step::kAttention:
      for (const auto* operands :
           {&step.attention().inputs(), &step.attention().results()}) {
        for (const proto::Operand& operand : *operands) {
          addresses.push_back(&operand.address());
        }
      }
      break;
    case proto::Step::kCopy:
      return {&step.copy().from(), &step.copy().to()};
    case proto::Step::kAllReduce:
      for (const proto::AllReduce::Part& part : step.all_reduce().parts()) {
        addresses.insert(addresses.end(), {&part.from(), &part.to()});
      }
      break;
    case proto::Step::kAllGather:
      return {&step.all_gather().from(), &step.all_gather().to()};
    case proto::Step::KIND_NOT_SET:
      break;
  }
  return addresses;
}

absl::StatusOr<Routine> RoutineCache::Share(const proto::Step& call) {
  const std::string key = call.SerializeAsString();
  if (auto it = library_calls_.find(key); it != library_calls_.end()) {
    return it->second;
  }
  ASSIGN_OR_RETURN(Routine routine, call.has_matmul()
                                        ? device_.Prepare(call.matmul())
                                        : device_.Prepare(call.convolution()));
  if (library_calls_.size() >= kMaxLibraryCalls) library_calls_.clear();
  library_calls_.emplace(key, routine);
  return routine;
}

absl::StatusOr<Routine> RoutineCache::Get(const proto::Executable& executable,
                                          const proto::Step& step) {
  switch (step.kind_case()) {
    case proto::Step::kLaunch:
      return device_.Prepare(step.launch(),
                             executable.kernels(step.launch().kernel()));
    case proto::Step::kMatmul:
    case proto::Step::kConvolution:
      return Share(Describe(step, executable.target().deterministic()));
    case proto::Step::kAttention:
      return device_.Prepare(step.attention());
    case proto::Step::kCopy:
      return Routine{[device = &device_, bytes = step.copy().bytes()](
                         Pointers pointers, std::byte*) {
        return device->Copy(pointers[0], pointers[1], bytes);
      }};
    case proto::Step::kAllReduce:
      return device_.Prepare(step.all_reduce());
    case proto::Step::kAllGather:
      return device_.Prepare(step.all_gather());
    case proto::Step::KIND_NOT_SET:
      break;
  }
  return absl::InvalidArgumentError("a step is of no known kind");
}

absl::StatusOr<Program> Program::Prepare(const proto::Executable& executable,
                                         int device, RoutineCache& routines) {
  const proto::Program& source = executable.programs(device);
  Program program;
  program.first_commit_step_ = source.first_commit_step();
  program.scalars_offset_ = RoundUp(source.arena_bytes(), 64);
  program.scratch_bytes_ =
      program.scalars_offset_ + int64_t{8} * executable.scalar_count();
  program.workspace_offset_ =
      RoundUp(program.scratch_bytes_, kWorkspaceAlignment);

  program.steps_.reserve(source.steps_size());
  for (const proto::Step& step : source.steps()) {
    Step prepared{.collective = IsCollective(step)};
    ASSIGN_OR_RETURN(prepared.routine, routines.Get(executable, step));
    for (const proto::Address* address : AddressesOf(step)) {
      prepared.locations.push_back(
          program.Locate(*address, executable.parameters_size()));
    }
    if (const int64_t bytes = prepared.routine.workspace_bytes; bytes > 0) {
      program.scratch_bytes_ =
          std::max(program.scratch_bytes_, program.workspace_offset_ + bytes);
    }
    if (cuda::NvtxRange::watched()) prepared.name = NameOf(step);
    if (prepared.routine.on_trial) {
      program.tuned_steps_.push_back(program.step_count());
    }
    program.steps_.push_back(std::move(prepared));
  }
  program.first_collective_ = program.first_commit_step_;
  for (int i = 0; i < program.first_commit_step_; ++i) {
    if (!program.steps_[i].collective) continue;
    program.first_collective_ = std::min(program.first_collective_, i);
    if (!program.steps_[i].routine.join) continue;
    const int last = i + source.steps(i).all_reduce().overlapped_steps();
    program.steps_[last].joins.push_back(i);
  }
  return program;
}

Program::Location Program::Locate(const proto::Address& address,
                                  int parameter_count) const {
  switch (address.space()) {
    case proto::Address::PARAMETER:
      return {address.index(), address.offset()};
    case proto::Address::RESULT:
      return {parameter_count + address.index(), address.offset()};
    case proto::Address::SCALARS:
      return {kScratch, scalars_offset_ + address.offset()};
    case proto::Address::FAULT:
      return {kFault, address.offset()};
    default:
      return {kScratch, address.offset()};
  }
}

bool Program::IsOnTrial() const {
  // Each is asked, since that is also when it ends its trials.
  return std::ranges::count_if(tuned_steps_, [&](int step) {
           return steps_[step].routine.on_trial();
         }) > 0;
}

absl::StatusOr<std::vector<Device::Recording>> Program::Record(
    Device& device, const Frame& frame, bool alone) const {
  std::vector<Device::Recording> recordings(steps_.size());
  const auto ends_before = [&](int step) {
    return step == step_count() || steps_[step].collective ||
           !steps_[step - 1].joins.empty() ||
           (step == first_commit_step_ && !alone);
  };
  for (int begin = 0, end = 1; begin < step_count(); begin = end++) {
    if (steps_[begin].collective) continue;
    while (!ends_before(end)) ++end;
    const auto issue = [&] {
      for (const Step& step : std::span(steps_).first(end).subspan(begin)) {
        RETURN_IF_ERROR(Call(step, step.routine.run, frame));
      }
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(recordings[begin], device.Record(issue));
  }
  return recordings;
}

absl::Status Program::Begin(const Frame& frame) const {
  return Run(0, first_collective_, frame);
}

absl::Status Program::Compute(const Frame& frame, absl::Status begun) const {
  return Run(first_collective_, first_commit_step_, frame, std::move(begun));
}

absl::Status Program::Commit(const Frame& frame) const {
  return Run(first_commit_step_, step_count(), frame);
}

absl::Status Program::Call(const Step& step, const Routine::Function& function,
                           const Frame& frame) const {
  absl::InlinedVector<std::byte*, 32> pointers(step.locations.size());
  std::ranges::transform(step.locations, pointers.begin(), [&](Location at) {
    if (at.base >= 0) return frame.tensors[at.base] + at.offset;
    return (at.base == kScratch ? frame.scratch : frame.fault) + at.offset;
  });
  const cuda::NvtxRange range(step.name.c_str());
  return function(pointers, frame.scratch + workspace_offset_);
}

absl::Status Program::Run(int begin, int end, const Frame& frame,
                          absl::Status status) const {
  const auto call = [&](const Step& step, Lap::Kind kind) {
    const bool joins = kind == Lap::Kind::kJoin;
    status.Update(
        Call(step, joins ? step.routine.join : step.routine.run, frame));
    if (frame.timer == nullptr) return;
    frame.timer->EndLap(kind, static_cast<int32_t>(&step - steps_.data()));
  };
  if (frame.timer != nullptr) frame.timer->EndLap(Lap::Kind::kVote);
  for (const Step& step : std::span(steps_).first(end).subspan(begin)) {
    if (step.collective || (status.ok() && frame.recordings == nullptr)) {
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
  for (const Step& later : std::span(steps_).subspan(step)) {
    for (const int started : later.joins) {
      if (started >= step) continue;
      status.Update(Call(steps_[started], steps_[started].routine.join, frame));
    }
  }
  return status;
}

}  // namespace tarry::runtime
