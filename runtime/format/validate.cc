#include "runtime/format/validate.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/format/shard_layout.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

template <typename... Parts>
absl::Status Require(bool holds, const Parts&... parts) {
  if (holds) return absl::OkStatus();
  return InvalidArgument("malformed executable: ", parts...);
}

bool InRange(int64_t index, int64_t size) { return 0 <= index && index < size; }

// Keeps the sum of size * stride over an operand's dimensions from overflowing.
constexpr int kMaxRank = 16;

// A saturating product, with headroom for adding a few of them.
int64_t Times(int64_t a, int64_t b) {
  constexpr __int128 kMost = int64_t{1} << 58;
  return static_cast<int64_t>(std::clamp(__int128{a} * b, -kMost, kMost));
}

absl::Status ValidateSplit(Split split, std::span<const int64_t> sizes) {
  return Require(
      !split || (InRange(split.dim, std::ssize(sizes)) && split.unit > 0 &&
                 sizes[split.dim] % split.unit == 0),
      "a tensor cannot be split along dimension ", split.dim, " in units of ",
      split.unit);
}

absl::Status ValidateTensor(const proto::Tensor& tensor) {
  RETURN_IF_ERROR(DenseBytes(tensor.dtype(), tensor.sizes()).status());
  const auto [outer, inner] = ShardingOf(tensor).splits;
  RETURN_IF_ERROR(ValidateSplit(outer, tensor.sizes()));
  RETURN_IF_ERROR(ValidateSplit(inner, tensor.sizes()));
  return Require(
      !inner || outer.dim != inner.dim || outer.unit % inner.unit == 0,
      "the units of a dimension that is split twice do not nest");
}

// The sizes of the tensor that a collective's group holds between them.
std::vector<int64_t> GroupSizes(const proto::Step& step, int position) {
  const auto& own = step.operands(position).sizes();
  std::vector<int64_t> sizes(own.begin(), own.end());
  if (step.collective().has_from()) {
    const int dim = static_cast<int>(step.collective().from().dim());
    sizes[dim] = step.results(position).sizes(dim);
  }
  return sizes;
}

// What must be the same on every device of a process. Sizes may differ between
// devices that are in different groups.
std::string DescribeCollectives(const proto::Program& program) {
  std::string text;
  for (const proto::Step& step : program.steps()) {
    if (!step.has_collective()) continue;
    proto::Collective how = step.collective();
    how.clear_overlapped_steps();
    absl::StrAppend(&text, how.SerializeAsString(), step.operands(0).dtype());
    for (int i = 0;
         AxisSet(how.axes())[kDeviceAxis] && i < step.operands_size(); ++i) {
      absl::StrAppend(&text, ";", absl::StrJoin(GroupSizes(step, i), ","));
    }
  }
  return text;
}

class ProgramValidator {
 public:
  ProgramValidator(const proto::Executable& executable, int program,
                   const proto::Target& target)
      : executable_(executable),
        program_(executable.programs(program)),
        kernel_count_(executable.kernels_size()),
        device_(static_cast<int>(LocalDevices(target).begin) + program),
        mesh_(MeshOf(target)) {}
  ProgramValidator(const proto::Executable& derivation, int kernel_count)
      : executable_(derivation),
        program_(derivation.programs(0)),
        kernel_count_(kernel_count),
        device_(0),
        mesh_() {}

  absl::Status Run() const {
    const int commit = program_.first_commit_step();
    RETURN_IF_ERROR(Require(InRange(commit, program_.steps_size() + 1),
                            "the first commit step is out of range"));
    RETURN_IF_ERROR(
        Require(program_.arena_bytes() >= 0, "the arena's size is negative"));
    RETURN_IF_ERROR(CheckDonors());
    for (const proto::Derived& derived : program_.derived())
      RETURN_IF_ERROR(CheckDerived(derived));
    for (int i = 0; i < program_.steps_size(); ++i) {
      const proto::Step& step = program_.steps(i);
      RETURN_IF_ERROR(Require(
          !step.has_collective() ||
              (mesh_.size() > 1 &&
               InRange(step.collective().overlapped_steps(), commit - i)),
          "a collective needs several devices, and must end before the "
          "commit"));
      RETURN_IF_ERROR(CheckStep(step));
    }
    return absl::OkStatus();
  }

 private:
  int64_t ShardBytes(const proto::Tensor& tensor) const {
    return LayoutOfShard(tensor, mesh_, device_).bytes();
  }

  absl::Status CheckDonors() const {
    RETURN_IF_ERROR(
        Require(program_.donors_size() == executable_.results_size(),
                "there must be a donor, or -1, for each result"));
    std::vector<bool> given(executable_.parameters_size());
    for (int result = 0; result < program_.donors_size(); ++result) {
      const int donor = program_.donors(result);
      if (donor == -1) continue;
      RETURN_IF_ERROR(Require(
          InRange(donor, executable_.parameters_size()) && !given[donor] &&
              ShardBytes(executable_.parameters(donor)) >=
                  ShardBytes(executable_.results(result)),
          "result ", result, " cannot take over parameter ", donor));
      given[donor] = true;
    }
    return absl::OkStatus();
  }

  absl::Status CheckDerived(const proto::Derived& derived) const {
    RETURN_IF_ERROR(
        Require(InRange(derived.derivation(), executable_.derivations_size()),
                "there is no derivation ", derived.derivation()));
    const proto::Executable& derivation =
        executable_.derivations(derived.derivation());
    const auto suits = [&](int given, const proto::Tensor& wanted) {
      return InRange(given, executable_.parameters_size()) &&
             ShardBytes(executable_.parameters(given)) == ShardBytes(wanted);
    };
    const auto is_scalar = [&](int given) {
      return InRange(given, executable_.scalar_count());
    };
    return Require(std::ranges::equal(derived.parameters(),
                                      derivation.parameters(), suits) &&
                       derived.scalars_size() == derivation.scalar_count() &&
                       std::ranges::all_of(derived.scalars(), is_scalar),
                   "derivation ", derived.derivation(),
                   " is given the wrong arguments");
  }

  // Negative if there is no such buffer.
  int64_t BufferBytes(const proto::Address& address) const {
    const auto tensor_bytes = [&](const auto& tensors) -> int64_t {
      if (!InRange(address.index(), tensors.size())) return -1;
      return ShardBytes(tensors[address.index()]);
    };
    switch (address.space()) {
      case proto::Address::PARAMETER:
        return tensor_bytes(executable_.parameters());
      case proto::Address::RESULT:
        return tensor_bytes(executable_.results());
      case proto::Address::DERIVED:
        if (!InRange(address.index(), program_.derived_size())) return -1;
        return ShardBytes(
            executable_
                .derivations(program_.derived(address.index()).derivation())
                .results(0));
      case proto::Address::ARENA:
        return program_.arena_bytes();
      case proto::Address::SCALARS:
        return int64_t{8} * executable_.scalar_count();
      case proto::Address::FAULT:
        return sizeof(FaultRecord);
      default:
        return -1;
    }
  }

  absl::Status CheckAccess(const proto::Address& address, int64_t bytes) const {
    const int64_t size = BufferBytes(address);
    if (address.offset() >= 0 && bytes >= 0 && size >= 0 &&
        (bytes == 0 || bytes <= size - address.offset())) {
      return absl::OkStatus();
    }
    return Require(false, bytes, " bytes at offset ", address.offset(),
                   " do not lie within ",
                   proto::Address::Space_Name(address.space()), " ",
                   address.index());
  }

  // Only a collective has empty operands.
  absl::Status CheckOperand(const proto::Operand& operand,
                            bool may_be_empty) const {
    ASSIGN_OR_RETURN(const int64_t bytes,
                     DenseBytes(operand.dtype(), operand.sizes()));
    RETURN_IF_ERROR(
        Require(operand.strides_size() == operand.sizes_size() &&
                    operand.sizes_size() <= kMaxRank,
                "an operand needs a stride for each of its few dimensions"));
    if (may_be_empty) return CheckAccess(operand.address(), bytes);
    for (const int64_t stride : operand.strides()) {
      RETURN_IF_ERROR(Require(bytes > 0 && stride >= 0,
                              "a library call's operand is empty or reversed"));
    }
    return CheckAccess(operand.address(), SpannedBytes(operand));
  }

  absl::Status CheckCollective(const proto::Step& step) const {
    using Collective = proto::Collective;
    const Collective& how = step.collective();
    const Collective::Kind kind = how.kind();
    const bool swaps = kind == Collective::ALL_TO_ALL;
    RETURN_IF_ERROR(Require(
        Collective::Kind_IsValid(kind) &&
            Collective::Combiner_IsValid(how.combiner()) &&
            how.has_from() == (swaps || kind == Collective::ALL_GATHER) &&
            how.has_to() == (swaps || kind == Collective::REDUCE_SCATTER) &&
            (!swaps || how.from().dim() != how.to().dim()) &&
            step.operands_size() == step.results_size() &&
            (swaps ? step.operands_size() == 1 : step.operands_size() > 0),
        "a collective is of no known kind"));
    for (int i = 0; i < step.operands_size(); ++i) {
      const proto::Operand &operand = step.operands(i),
                           &result = step.results(i);
      RETURN_IF_ERROR(
          Require(operand.dtype() == step.operands(0).dtype() &&
                      result.dtype() == operand.dtype() &&
                      operand.sizes_size() == result.sizes_size() &&
                      (!how.has_from() ||
                       InRange(how.from().dim(), operand.sizes_size())),
                  "a collective's types do not match"));
      const std::vector<int64_t> whole = GroupSizes(step, i);
      RETURN_IF_ERROR(CheckShard(
          operand, whole, how.has_from() ? FromProto(how.from()) : Split(),
          how.axes()));
      RETURN_IF_ERROR(CheckShard(result, whole,
                                 how.has_to() ? FromProto(how.to()) : Split(),
                                 how.axes()));
    }
    return absl::OkStatus();
  }

  // Whether `shard` is this device's part of `whole`.
  absl::Status CheckShard(const proto::Operand& shard,
                          std::vector<int64_t> whole, Split split,
                          AxisSet axes) const {
    RETURN_IF_ERROR(ValidateSplit(split, whole));
    if (split) {
      int64_t& size = whole[split.dim];
      size = Sharding::Along(mesh_, split, axes)
                 .RangeOf(split.dim, size, mesh_, device_)
                 .size;
    }
    return Require(std::ranges::equal(shard.sizes(), whole),
                   "a collective's sizes do not match");
  }

  absl::Status CheckLaunch(const proto::Launch& launch) const {
    for (const proto::Address& buffer : launch.buffers())
      RETURN_IF_ERROR(CheckAccess(buffer, 0));
    return Require(InRange(launch.kernel(), kernel_count_),
                   "there is no kernel ", launch.kernel());
  }

  absl::Status CheckCall(const proto::Step& step) const {
    for (const proto::Launch& launch : step.call().alternative())
      RETURN_IF_ERROR(CheckLaunch(launch));
    return Require(!step.operands().empty() && !step.results().empty(),
                   "a call needs an operand and a result");
  }

  absl::Status CheckStep(const proto::Step& step) const {
    for (const auto* operands : {&step.operands(), &step.results()}) {
      RETURN_IF_ERROR(
          Require(operands->empty() || step.has_call() || step.has_collective(),
                  "only calls and collectives have operands"));
      for (const proto::Operand& operand : *operands) {
        RETURN_IF_ERROR(CheckOperand(operand, step.has_collective()));
      }
    }
    if (step.has_collective()) return CheckCollective(step);
    if (step.has_call()) return CheckCall(step);
    if (step.has_copy()) {
      RETURN_IF_ERROR(CheckAccess(step.copy().from(), step.copy().bytes()));
      return CheckAccess(step.copy().to(), step.copy().bytes());
    }
    RETURN_IF_ERROR(Require(step.has_launch(), "a step is of no known kind"));
    return CheckLaunch(step.launch());
  }

  const proto::Executable& executable_;
  const proto::Program& program_;
  const int kernel_count_;
  const int device_;
  const DeviceMesh mesh_;
};

absl::Status ValidateDerivation(const proto::Executable& derivation,
                                int kernel_count) {
  RETURN_IF_ERROR(Require(
      derivation.programs_size() == 1 && derivation.results_size() == 1 &&
          derivation.derivations().empty() &&
          std::ranges::equal(derivation.programs(0).donors(), std::array{-1}),
      "a derivation needs one program, and one result without a donor"));
  for (const auto* tensors :
       {&derivation.parameters(), &derivation.results()}) {
    for (const proto::Tensor& tensor : *tensors) {
      RETURN_IF_ERROR(Require(tensor.splits().empty(),
                              "a derivation's tensors cannot be split"));
      RETURN_IF_ERROR(ValidateTensor(tensor));
    }
  }
  return ProgramValidator(derivation, kernel_count).Run();
}

std::string DescribeTarget(const proto::Target& target, int64_t device_count) {
  return absl::StrCat(device_count, " ",
                      proto::Hardware::Kind_Name(target.hardware().kind()),
                      " device(s)");
}

}  // namespace

int64_t SpannedBytes(const proto::Operand& operand) {
  int64_t last = 0;
  for (int d = 0; d < operand.sizes_size(); ++d)
    last += Times(operand.sizes(d) - 1, operand.strides(d));
  return Times(last + 1, BytesOf(operand.dtype()));
}

absl::Status Validate(const proto::Executable& executable,
                      const proto::Target& target) {
  // An executable that was compiled for one device is valid for any number:
  // each device runs its one program.
  const bool single = MeshOf(executable.target()).size() == 1;
  if (executable.target().hardware().kind() != target.hardware().kind() ||
      executable.programs_size() != (single ? 1 : LocalDevices(target).size)) {
    return InvalidArgument(
        "the executable is for ",
        DescribeTarget(executable.target(), executable.programs_size()),
        ", but this process has ",
        DescribeTarget(target, MeshOf(target).size()));
  }
  for (const auto* tensors :
       {&executable.parameters(), &executable.results()}) {
    for (const proto::Tensor& tensor : *tensors) {
      RETURN_IF_ERROR(ValidateTensor(tensor));
    }
  }
  for (const proto::Executable& derivation : executable.derivations())
    RETURN_IF_ERROR(ValidateDerivation(derivation, executable.kernels_size()));
  std::string collectives;
  for (int device = 0; device < executable.programs_size(); ++device) {
    RETURN_IF_ERROR(ProgramValidator(executable, device, target).Run());
    if (device == 0) collectives = DescribeCollectives(executable.programs(0));
    RETURN_IF_ERROR(
        Require(DescribeCollectives(executable.programs(device)) == collectives,
                "devices 0 and ", device, " differ in their collectives"));
  }
  return absl::OkStatus();
}

}  // namespace tarry::runtime
