#include "runtime/device/contractions.h"

#include <algorithm>
#include <array>
#include <utility>

#include "support/math.h"
#include "support/routines.h"

namespace tarry::runtime {
namespace {

proto::Operand WithBatch(const proto::Operand& matrix) {
  if (matrix.sizes_size() != 2) return matrix;
  proto::Operand batch;
  batch.add_sizes(1);
  batch.add_strides(matrix.sizes(0) * matrix.sizes(1));
  batch.MergeFrom(matrix);
  return batch;
}

// The batch of matrices that the panels of a packed matmul hold.
absl::StatusOr<proto::Operand> PackedMatrices(const proto::Step& call) {
  const proto::Operand& panels = call.operands(1);
  const auto& result = call.results(0).sizes();
  const int rank = panels.sizes_size();
  if (panels.dtype() == proto::F32 && rank >= 3 && rank <= 4 &&
      rank == result.size() + 1) {
    const int64_t depth = panels.sizes(rank - 2), columns = result[rank - 2];
    const std::array<int64_t, 3> sizes = {CeilDiv(columns, kPanelColumns),
                                          depth, kPanelColumns},
                                 strides = {depth * kPanelColumns,
                                            kPanelColumns, 1};
    const auto fits = [&](int d) {
      return panels.sizes(rank - 3 + d) == sizes[d] &&
             (sizes[d] == 1 || panels.strides(rank - 3 + d) == strides[d]);
    };
    if (fits(0) && fits(1) && fits(2)) {
      proto::Operand matrices = DenseOperand(
          proto::F32, {{rank == 4 ? panels.sizes(0) : 1, depth, columns}});
      matrices.set_strides(0, panels.strides(0));
      return matrices;
    }
  }
  return MalformedCall(call, "a right operand that is packed into f32 panels");
}

// From a call's two operands and its result to the input, filter and output.
template <typename T>
std::array<T, 3> Arranged(Convolution::Kind kind, std::span<const T, 3> call) {
  if (kind == Convolution::kInput) return {call[2], call[1], call[0]};
  if (kind == Convolution::kFilter) return {call[0], call[2], call[1]};
  return {call[0], call[1], call[2]};
}

// Whether `tensor` has no gaps, with its dimensions in `order`, the innermost
// first.
bool IsDenseIn(const proto::Operand& tensor, const std::vector<int>& order) {
  int64_t stride = 1;
  for (const int dim : order) {
    if (tensor.sizes(dim) != 1 && tensor.strides(dim) != stride) return false;
    stride *= tensor.sizes(dim);
  }
  return true;
}

// Whether the tensors have the sizes and layouts of support/routines.h.
bool IsConsistent(const Convolution& call) {
  const auto &input = call.input.sizes(), &filter = call.filter.sizes(),
             &output = call.output.sizes();
  std::vector<int> channels_last = {1, 0};
  for (int d = 0; d < call.spatial_rank(); ++d) {
    const int64_t stride = call.strides[d], padding = call.padding[d],
                  dilation = call.dilations[d];
    if (std::min({stride, padding + 1, dilation}) < 1 ||
        std::max({stride, padding, dilation}) > INT32_MAX)
      return false;
    const int64_t slack =
        input[d + 2] + 2 * padding - (filter[d + 2] - 1) * dilation - 1;
    if (slack < 0 || output[d + 2] != slack / stride + 1) return false;
    channels_last.insert(channels_last.begin() + 1, d + 2);
  }
  std::vector<int> filter_order = channels_last;
  std::ranges::sort(filter_order, {},
                    [&](int dim) { return call.filter.strides(dim); });
  return output[0] == input[0] && output[1] == filter[0] &&
         filter[0] % call.groups == 0 && input[1] == filter[1] * call.groups &&
         IsDenseIn(call.input, channels_last) &&
         IsDenseIn(call.output, channels_last) &&
         IsDenseIn(call.filter, filter_order);
}

// A registry finds a routine by its family alone.
absl::Status RequireRoutine(const proto::Step& call,
                            std::initializer_list<std::string_view> names) {
  if (std::ranges::count(names, call.call().routine()) > 0)
    return absl::OkStatus();
  return InvalidArgument("there is no routine '", call.call().routine(),
                         "', only ", absl::StrJoin(names, ", "));
}

}  // namespace

absl::StatusOr<EpilogueOperands> EpilogueOperands::Parse(
    const proto::Step& call, int64_t columns) {
  const auto activation =
      Activation::Decode(ParameterOf(call, Activation::kParameter));
  if (!activation) return MalformedCall(call, "an activation that it knows");
  EpilogueOperands epilogue = {.activation = *activation};
  const proto::Operand& result = call.results(0);
  int next = 2;
  const auto take = [&](const auto& sizes, const auto& strides) {
    std::optional<proto::Operand> taken;
    if (next < call.operands_size() &&
        call.operands(next).dtype() == result.dtype() &&
        std::ranges::equal(call.operands(next).sizes(), sizes) &&
        std::ranges::equal(call.operands(next).strides(), strides)) {
      taken = call.operands(next++);
    }
    return taken;
  };
  epilogue.bias = take(std::array{columns}, std::array<int64_t, 1>{1});
  epilogue.addend = take(result.sizes(), result.strides());
  constexpr std::array<int64_t, 0> kScalar = {};
  while (epilogue.arguments < std::ssize(activation->arguments) &&
         take(kScalar, kScalar)) {
    ++epilogue.arguments;
  }
  if (next == call.operands_size()) return epilogue;
  return MalformedCall(
      call, "a dense bias that fits one row, or an addend like the result");
}

absl::StatusOr<Matmul> Matmul::Parse(const proto::Step& call) {
  RETURN_IF_ERROR(RequireRoutine(call, {kMatmul, kPackedMatmul}));
  if (call.operands_size() < 2 || call.results_size() != 1) {
    return MalformedCall(call, "two matrices, perhaps a bias, and one result");
  }
  Matmul matmul = {.lhs = WithBatch(call.operands(0)),
                   .rhs = WithBatch(call.operands(1)),
                   .result = WithBatch(call.results(0)),
                   .packed = call.call().routine() == kPackedMatmul,
                   .allow_tf32 = HasFlag(call, "allow_tf32"),
                   .tunable = call.call().tunable()};
  if (matmul.packed) {
    ASSIGN_OR_RETURN(matmul.rhs, PackedMatrices(call));
  }
  const auto &lhs = matmul.lhs.sizes(), &rhs = matmul.rhs.sizes(),
             &result = matmul.result.sizes();
  if (lhs.size() != 3 || rhs.size() != 3 || rhs[0] != lhs[0] ||
      rhs[1] != lhs[2] ||
      !std::ranges::equal(result, std::array{lhs[0], lhs[1], rhs[2]})) {
    return MalformedCall(call, "[m, k] times [k, n], or two batches of those");
  }
  const DType dtype = matmul.dtype();
  const bool widens = matmul.result.dtype() == Widened(dtype);
  if (!IsFloat(dtype) || matmul.rhs.dtype() != dtype ||
      (matmul.result.dtype() != dtype && !widens)) {
    return MalformedCall(call, "floats of one type");
  }
  ASSIGN_OR_RETURN(matmul.epilogue, EpilogueOperands::Parse(call, result[2]));
  if (matmul.epilogue.bias && matmul.result.dtype() != dtype)
    return MalformedCall(call, "a dense bias of the operands' type");
  if (matmul.epilogue.count() > 0 && result[0] != 1)
    return MalformedCall(call, "no batch, since its epilogue has operands");
  return matmul;
}

absl::StatusOr<Convolution> Convolution::Parse(const proto::Step& call) {
  RETURN_IF_ERROR(RequireRoutine(call, {kConvolution, kConvolutionInputGradient,
                                        kConvolutionFilterGradient}));
  const auto list = [&](std::string_view name) {
    const std::span<const int64_t> values = ParameterOf(call, name);
    return std::vector(values.begin(), values.end());
  };
  if (call.operands_size() != 2 || call.results_size() != 1 ||
      list("groups").size() != 1) {
    return MalformedCall(call, "two operands, one result, and its groups");
  }
  const std::string& name = call.call().routine();
  const Kind kind = name == kConvolutionInputGradient    ? kInput
                    : name == kConvolutionFilterGradient ? kFilter
                                                         : kOutput;
  const std::array given = {&call.operands(0), &call.operands(1),
                            &call.results(0)};
  const auto [input, filter, output] = Arranged(kind, std::span(given));
  Convolution convolution = {.kind = kind,
                             .input = *input,
                             .filter = *filter,
                             .output = *output,
                             .strides = list("strides"),
                             .padding = list("padding"),
                             .dilations = list("dilations"),
                             .groups = list("groups")[0],
                             .allow_tf32 = HasFlag(call, "allow_tf32"),
                             .tunable = call.call().tunable()};
  const int spatial = convolution.spatial_rank();
  const auto fits = [&](const proto::Operand* tensor) {
    return tensor->sizes_size() == spatial + 2 &&
           tensor->dtype() == convolution.dtype();
  };
  if (spatial < 1 || spatial > 3 ||
      std::ssize(convolution.padding) != spatial ||
      std::ssize(convolution.dilations) != spatial || convolution.groups < 1 ||
      !IsFloat(convolution.dtype()) || !std::ranges::all_of(given, fits)) {
    return MalformedCall(
        call,
        "floats of one type, and parameters for each of 1 to 3 dimensions");
  }
  if (IsConsistent(convolution)) return convolution;
  return MalformedCall(
      call, "a channels-last input and output, of sizes that fit the filter");
}

Thunk Convolution::InCallOrder(Thunk thunk) const {
  thunk.run = [kind = kind, run = std::move(thunk.run)](Pointers pointers,
                                                        std::byte* workspace) {
    return run(Arranged(kind, pointers.first<3>()), workspace);
  };
  return thunk;
}

}  // namespace tarry::runtime
