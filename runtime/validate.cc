#include "runtime/validate.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/device.h"
#include "runtime/matrix.h"
#include "runtime/program.h"
#include "runtime/region.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

template <typename... Parts>
absl::Status Require(bool holds, const Parts&... parts) {
  if (holds) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("malformed executable: ", parts...));
}

bool InRange(int64_t index, int64_t size) { return 0 <= index && index < size; }

// Stops at more than any memory, so that a few products can still be added.
int64_t Times(int64_t a, int64_t b) {
  constexpr __int128 kMost = int64_t{1} << 58;
  return static_cast<int64_t>(std::clamp(__int128{a} * b, -kMost, kMost));
}

absl::Status ValidateTensor(const proto::Tensor& tensor) {
  RETURN_IF_ERROR(DenseBytes(tensor.dtype(), tensor.sizes()).status());
  const auto [dim, unit] = PlacementOf(tensor);
  return Require(dim == Placement::kWhole ||
                     (InRange(dim, tensor.sizes_size()) && unit > 0 &&
                      tensor.sizes(tensor.split_dim()) % unit == 0),
                 "a tensor cannot be split along dimension ", dim,
                 " in units of ", unit);
}

// What must be the same on every device.
std::string DescribeCollectives(const proto::Program& program) {
  std::string text;
  for (const proto::Step& step : program.steps()) {
    if (step.has_all_gather()) {
      absl::StrAppend(&text, "g",
                      step.all_gather().tensor().SerializeAsString());
    } else if (step.has_all_reduce()) {
      const proto::AllReduce& reduce = step.all_reduce();
      absl::StrAppend(&text, "r", reduce.combiner(), ",", reduce.dtype());
      for (const auto& part : reduce.parts()) {
        absl::StrAppend(&text, ",", part.count());
      }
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
        device_(static_cast<int>(LocalDevices(target).begin) + program),
        device_count_(target.device_count()) {}

  absl::Status Run() const {
    const int commit = program_.first_commit_step();
    RETURN_IF_ERROR(Require(InRange(commit, program_.steps_size() + 1),
                            "the first commit step is out of range"));
    RETURN_IF_ERROR(
        Require(program_.arena_bytes() >= 0, "the arena's size is negative"));
    RETURN_IF_ERROR(CheckDonors());
    for (int i = 0; i < program_.steps_size(); ++i) {
      const proto::Step& step = program_.steps(i);
      RETURN_IF_ERROR(Require(
          !IsCollective(step) || (i < commit && device_count_ > 1),
          "a collective needs several devices, and must precede the commit"));
      RETURN_IF_ERROR(
          Require(!step.has_all_reduce() ||
                      InRange(step.all_reduce().overlapped_steps(), commit - i),
                  "an all-reduce must end before the commit"));
      RETURN_IF_ERROR(CheckStep(step));
    }
    return absl::OkStatus();
  }

 private:
  int64_t ShardBytes(const proto::Tensor& tensor) const {
    return ShardRegion(tensor, device_, device_count_).bytes();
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

  absl::Status CheckOperands(
      std::initializer_list<const proto::Operand*> operands, proto::DType dtype,
      int rank) const {
    for (const proto::Operand* operand : operands) {
      RETURN_IF_ERROR(Require(
          operand->sizes_size() == rank && operand->strides_size() == rank,
          "a library call's operand is not of rank ", rank));
      int64_t last = 0;
      for (int d = 0; d < rank; ++d) {
        RETURN_IF_ERROR(
            Require(operand->sizes(d) > 0 && operand->strides(d) >= 0,
                    "a library call's operand is empty or reversed"));
        last += Times(operand->sizes(d) - 1, operand->strides(d));
      }
      RETURN_IF_ERROR(CheckAccess(operand->address(),
                                  Times(last + 1, ElementBytes(dtype))));
    }
    return absl::OkStatus();
  }

  absl::Status CheckBias(const proto::Matmul& call) const {
    const proto::Operand &bias = call.bias(), &result = call.result();
    RETURN_IF_ERROR(CheckOperands({&bias}, call.dtype(), 1));
    return Require(result.sizes_size() == 3 && result.sizes(0) == 1 &&
                       result.sizes(2) == bias.sizes(0) && bias.strides(0) == 1,
                   "a bias does not fit its matmul");
  }

  absl::Status CheckConvolution(const proto::Convolution& call) const {
    const int spatial = call.strides_size();
    RETURN_IF_ERROR(Require(
        1 <= spatial && spatial <= 3 && call.padding_size() == spatial &&
            call.dilations_size() == spatial && call.groups() > 0 &&
            proto::Convolution::Kind_IsValid(call.kind()),
        "a convolution's attributes do not fit together"));
    return CheckOperands({&call.input(), &call.filter(), &call.output()},
                         call.dtype(), spatial + 2);
  }

  absl::Status CheckAttention(const proto::Attention& call) const {
    // Which operands are like the query, like the key, have a row for each
    // query, or are the logsumexp. A bias may follow the inputs.
    std::string shapes = call.gradients() ? "qkk1qlr" : "qkk1";
    if (call.inputs_size() > std::ssize(shapes)) shapes += 'b';
    const auto inputs = static_cast<int>(shapes.size());
    shapes += call.gradients() ? "qkk" : "ql";
    RETURN_IF_ERROR(
        Require(call.inputs_size() == inputs &&
                    inputs + call.results_size() == std::ssize(shapes),
                "an attention lacks the operands of its kind"));
    for (int i = 0; i < std::ssize(shapes); ++i) {
      const proto::Operand& operand =
          i < inputs ? call.inputs(i) : call.results(i - inputs);
      RETURN_IF_ERROR(CheckOperands({&operand}, proto::F32, 4));
      const auto& query = call.inputs(0).sizes();
      const int64_t keys = call.inputs(std::min(i, 1)).sizes(1);
      std::array<int64_t, 4> sizes = {1, 1, 1, 1};
      if (shapes[i] == 'q' || shapes[i] == 'k') {
        sizes = {query[0], shapes[i] == 'q' ? query[1] : keys, query[2],
                 query[3]};
      } else if (shapes[i] != '1') {
        sizes = {query[0], query[2], query[1], shapes[i] == 'b' ? keys : 1};
      }
      // The logsumexp may be kept as two terms.
      if (shapes[i] == 'l' && operand.sizes(3) == 2) sizes[3] = 2;
      RETURN_IF_ERROR(Require(std::ranges::equal(operand.sizes(), sizes),
                              "an attention's sizes do not match"));
    }
    return absl::OkStatus();
  }

  absl::Status CheckAllReduce(const proto::AllReduce& reduce) const {
    RETURN_IF_ERROR(
        Require(proto::DType_IsValid(reduce.dtype()) &&
                    proto::AllReduce::Combiner_IsValid(reduce.combiner()),
                "an all-reduce is of no known kind"));
    for (const proto::AllReduce::Part& part : reduce.parts()) {
      const int64_t bytes = Times(part.count(), ElementBytes(reduce.dtype()));
      RETURN_IF_ERROR(CheckAccess(part.from(), bytes));
      RETURN_IF_ERROR(CheckAccess(part.to(), bytes));
    }
    return absl::OkStatus();
  }

  absl::Status CheckAllGather(const proto::AllGather& gather) const {
    const proto::Tensor& tensor = gather.tensor();
    RETURN_IF_ERROR(ValidateTensor(tensor));
    RETURN_IF_ERROR(Require(!PlacementOf(tensor).whole(),
                            "only a split tensor can be gathered"));
    RETURN_IF_ERROR(CheckAccess(gather.from(), ShardBytes(tensor)));
    return CheckAccess(gather.to(), ShardRegion(tensor, 0, 1).bytes());
  }

  absl::Status CheckStep(const proto::Step& step) const {
    switch (step.kind_case()) {
      case proto::Step::kLaunch:
        for (const proto::Address& buffer : step.launch().buffers()) {
          RETURN_IF_ERROR(CheckAccess(buffer, 0));
        }
        return Require(
            InRange(step.launch().kernel(), executable_.kernels_size()),
            "there is no kernel ", step.launch().kernel());
      case proto::Step::kMatmul: {
        const proto::Matmul& call = step.matmul();
        if (call.has_bias()) RETURN_IF_ERROR(CheckBias(call));
        const bool is_half =
            call.dtype() == proto::F16 || call.dtype() == proto::BF16;
        RETURN_IF_ERROR(
            Require(!call.wide_result() || (is_half && !call.has_bias()),
                    "a matmul with a wide result takes halves, and no bias"));
        RETURN_IF_ERROR(CheckOperands({&call.result()}, ResultType(call), 3));
        return CheckOperands({&call.lhs(), &call.rhs()}, call.dtype(), 3);
      }
      case proto::Step::kConvolution:
        return CheckConvolution(step.convolution());
      case proto::Step::kAttention:
        return CheckAttention(step.attention());
      case proto::Step::kCopy:
        RETURN_IF_ERROR(CheckAccess(step.copy().from(), step.copy().bytes()));
        return CheckAccess(step.copy().to(), step.copy().bytes());
      case proto::Step::kAllReduce:
        return CheckAllReduce(step.all_reduce());
      case proto::Step::kAllGather:
        return CheckAllGather(step.all_gather());
      case proto::Step::KIND_NOT_SET:
        break;
    }
    return Require(false, "a step is of no known kind");
  }

  const proto::Executable& executable_;
  const proto::Program& program_;
  const int device_;
  const int device_count_;
};

std::string DescribeTarget(const proto::Target& target, int device_count) {
  return absl::StrCat(device_count, " ",
                      proto::Target::Kind_Name(target.kind()), " device(s)");
}

}  // namespace

absl::Status Validate(const proto::Executable& executable,
                      const proto::Target& target) {
  // Only in a mesh is there a use for running one program on several devices.
  const bool single =
      target.process_count() > 1 && executable.target().device_count() == 1;
  if (executable.target().kind() != target.kind() ||
      executable.programs_size() != (single ? 1 : LocalDevices(target).size)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the executable is for ",
        DescribeTarget(executable.target(), executable.programs_size()),
        ", but this process has ",
        DescribeTarget(target, target.device_count())));
  }
  for (const auto* tensors :
       {&executable.parameters(), &executable.results()}) {
    for (const proto::Tensor& tensor : *tensors) {
      RETURN_IF_ERROR(ValidateTensor(tensor));
    }
  }
  const std::string collectives = DescribeCollectives(executable.programs(0));
  for (int device = 0; device < executable.programs_size(); ++device) {
    RETURN_IF_ERROR(ProgramValidator(executable, device, target).Run());
    RETURN_IF_ERROR(
        Require(DescribeCollectives(executable.programs(device)) == collectives,
                "devices 0 and ", device, " differ in their collectives"));
  }
  return absl::OkStatus();
}

}  // namespace tarry::runtime
