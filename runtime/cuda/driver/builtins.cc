#include "runtime/cuda/driver/builtins.h"

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "runtime/cuda/driver/builtin_arguments.h"
#include "runtime/device/contractions.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// The PTX of each .cu file.
constexpr const char* kModules[] = {
#include "runtime/cuda/driver/builtin_kernels.inc"
};

constexpr int kThreads = 256;
// A sum with fewer terms is computed by one thread instead of a warp.
constexpr int64_t kLeastSharedTerms = 256;

template <auto Ours, auto Theirs>
constexpr bool kSame = static_cast<int>(Ours) == static_cast<int>(Theirs);
static_assert(kSame<builtin::DType::kI16, proto::I16> &&
              kSame<builtin::DType::kF16, proto::F16> &&
              kSame<builtin::DType::kBF16, proto::BF16> &&
              kSame<builtin::DType::kF32, proto::F32> &&
              kSame<builtin::DType::kF64, proto::F64>);
static_assert(kSame<builtin::Combiner::kMul, proto::Collective::MUL> &&
              kSame<builtin::Combiner::kMin, proto::Collective::MIN> &&
              kSame<builtin::Combiner::kMax, proto::Collective::MAX>);
static_assert(kSame<builtin::ConvolutionKind::kInput, Convolution::kInput> &&
              kSame<builtin::ConvolutionKind::kFilter, Convolution::kFilter>);

// `bind(arguments, pointers)` fills in the addresses for each launch.
template <typename Arguments, typename Bind>
absl::StatusOr<Thunk> Prepare(Context& context, const std::string& name,
                              int64_t threads, const Arguments& arguments,
                              Bind bind) {
  ASSIGN_OR_RETURN(CUfunction kernel, LoadBuiltin(context, name));
  const LaunchShape shape = {CeilDiv(threads, kThreads), kThreads};
  return Thunk{[=, &context](Pointers pointers, std::byte*) {
    Arguments bound = arguments;
    bind(bound, pointers);
    const void* parameters[] = {&bound};
    return context.Launch(kernel, shape, parameters);
  }};
}

builtin::Sums SumsOf(proto::DType dtype, int64_t count, int64_t terms) {
  return {static_cast<builtin::DType>(dtype), count, terms,
          terms < kLeastSharedTerms ? 1 : builtin::kWarp};
}

builtin::StridedMatrices StridesOf(const proto::Operand& operand) {
  return {nullptr, operand.strides(0), operand.strides(1), operand.strides(2)};
}

builtin::Sums SumsOf(const Convolution& call) {
  const int64_t inputs = Product(call.input.sizes());
  const int64_t weights = Product(call.filter.sizes());
  const int64_t outputs = Product(call.output.sizes());
  const int64_t features = call.filter.sizes(0);
  switch (call.kind) {
    case Convolution::kInput:
      return SumsOf(call.dtype(), inputs, weights / call.input.sizes(1));
    case Convolution::kFilter:
      return SumsOf(call.dtype(), weights, outputs / features);
    default:
      return SumsOf(call.dtype(), outputs, weights / features);
  }
}

}  // namespace

// Compiling a module takes the driver long, so it gets only the one kernel.
absl::StatusOr<CUfunction> LoadBuiltin(Context& context,
                                       const std::string& name) {
  static constexpr std::string_view kEntry = ".visible .entry ";
  const std::string head = absl::StrCat(kEntry, name, "(");
  for (const std::string_view ptx : kModules) {
    const size_t begin = ptx.find(head);
    if (begin == std::string_view::npos) continue;
    const std::string module =
        absl::StrCat(ptx.substr(0, ptx.find(kEntry)),
                     ptx.substr(begin, ptx.find(kEntry, begin + 1) - begin));
    return context.LoadKernel(name, module.c_str());
  }
  return absl::InternalError(absl::StrCat("no built-in kernel ", name));
}

absl::StatusOr<Thunk> BuiltinCombine(Context& context, const Stack& stack,
                                     proto::Collective::Combiner combiner) {
  const builtin::CombineArguments arguments = {
      .dtype = static_cast<builtin::DType>(stack.dtype),
      .combiner = static_cast<builtin::Combiner>(combiner),
      .count = stack.count,
      .arrays = stack.arrays,
      .pitch = stack.pitch};
  return Prepare(context, "tarry_combine", stack.count, arguments,
                 [](builtin::CombineArguments& bound, Pointers pointers) {
                   bound.from = pointers[0];
                   bound.to = pointers[1];
                 });
}

absl::StatusOr<Thunk> BuiltinSpread(Context& context, DType dtype,
                                    const ShardLayout& layout, bool gathers) {
  const int64_t bytes = BytesOf(dtype);
  const builtin::SpreadArguments arguments = {.gathers = gathers,
                                              .element_bytes = bytes,
                                              .count = layout.bytes() / bytes,
                                              .row = layout.row_bytes / bytes,
                                              .pitch = layout.pitch / bytes};
  return Prepare(context, "tarry_spread", arguments.count, arguments,
                 [offset = layout.offset](builtin::SpreadArguments& bound,
                                          Pointers pointers) {
                   bound.dense = pointers[bound.gathers];
                   bound.strided = pointers[1 - bound.gathers] + offset;
                 });
}

absl::StatusOr<Thunk> BuiltinAddresses(Context& context, int64_t count,
                                       int64_t pitch_bytes) {
  const builtin::AddressesArguments arguments = {.count = count,
                                                 .pitch_bytes = pitch_bytes};
  return Prepare(context, "tarry_addresses", count, arguments,
                 [](builtin::AddressesArguments& bound, Pointers pointers) {
                   bound.first = reinterpret_cast<char*>(pointers[0]);
                   bound.addresses = reinterpret_cast<char**>(pointers[1]);
                 });
}

absl::StatusOr<Thunk> BuiltinPermutation(Context& context, int64_t batch,
                                         int64_t swaps, int64_t rows) {
  const builtin::PermutationArguments arguments = {
      .batch = batch, .swaps = swaps, .rows = rows};
  return Prepare(context, "tarry_permutation", batch, arguments,
                 [](builtin::PermutationArguments& bound, Pointers pointers) {
                   bound.pivots = reinterpret_cast<const int*>(pointers[0]);
                   bound.order = reinterpret_cast<int*>(pointers[1]);
                 });
}

absl::StatusOr<Thunk> Builtin(Context& context, const Matmul& call) {
  const builtin::MatmulArguments arguments = {
      .sums =
          SumsOf(call.dtype(), Product(call.result.sizes()), call.lhs.sizes(2)),
      .lhs = StridesOf(call.lhs),
      .rhs = StridesOf(call.rhs),
      .result = StridesOf(call.result),
      .result_dtype = static_cast<builtin::DType>(call.result.dtype()),
      .bias_row_stride =
          call.epilogue.addend ? call.epilogue.addend->strides(0) : 0,
      .rows = call.result.sizes(1),
      .columns = call.result.sizes(2)};
  return Prepare(context, "tarry_matmul",
                 arguments.sums.count * arguments.sums.lanes, arguments,
                 [has_bias = call.epilogue.count() > 0](
                     builtin::MatmulArguments& bound, Pointers pointers) {
                   bound.lhs.data = pointers[0];
                   bound.rhs.data = pointers[1];
                   bound.result.data = pointers.back();
                   if (has_bias) bound.bias = pointers[2];
                 });
}

absl::StatusOr<Thunk> Builtin(Context& context, const Convolution& call) {
  builtin::ConvolutionArguments arguments = {
      .sums = SumsOf(call),
      .kind = static_cast<builtin::ConvolutionKind>(call.kind),
      .groups = call.groups,
      .channels = call.filter.sizes(1),
      .features = call.filter.sizes(0) / call.groups};
  for (int d = 0; d < call.spatial_rank(); ++d) {
    arguments.spatial[d] = {.input = call.input.sizes(d + 2),
                            .filter = call.filter.sizes(d + 2),
                            .output = call.output.sizes(d + 2),
                            .stride = call.strides[d],
                            .padding = call.padding[d],
                            .dilation = call.dilations[d]};
  }
  return Prepare(context, "tarry_convolution",
                 arguments.sums.count * arguments.sums.lanes, arguments,
                 [](builtin::ConvolutionArguments& bound, Pointers pointers) {
                   bound.input = pointers[0];
                   bound.filter = pointers[1];
                   bound.output = pointers[2];
                 });
}

}  // namespace tarry::runtime::cuda
