#include "runtime/cuda/builtins.h"

#include <cstddef>
#include <string>
#include <utility>

#include "runtime/cuda/builtin_arguments.h"
#include "runtime/matrix.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

constexpr char kPtx[] =
#include "runtime/cuda/builtin_kernels.inc"
    ;

constexpr int kThreads = 256;
constexpr int64_t kWarp = 32;
// A shorter sum is left to one thread.
constexpr int64_t kLeastSharedTerms = 256;

template <auto Ours, auto Theirs>
constexpr bool kSame = static_cast<int>(Ours) == static_cast<int>(Theirs);
static_assert(kSame<builtin::DType::kI16, proto::I16> &&
              kSame<builtin::DType::kF16, proto::F16> &&
              kSame<builtin::DType::kBF16, proto::BF16> &&
              kSame<builtin::DType::kF32, proto::F32> &&
              kSame<builtin::DType::kF64, proto::F64>);
static_assert(kSame<builtin::Combiner::kMul, proto::AllReduce::MUL> &&
              kSame<builtin::Combiner::kMin, proto::AllReduce::MIN> &&
              kSame<builtin::Combiner::kMax, proto::AllReduce::MAX>);
static_assert(
    kSame<builtin::ConvolutionKind::kInput, proto::Convolution::INPUT> &&
    kSame<builtin::ConvolutionKind::kFilter, proto::Convolution::FILTER>);

// `bind(arguments, pointers)` fills in the addresses for each launch.
template <typename Arguments, typename Bind>
absl::StatusOr<Routine> Prepare(Context& context, const std::string& name,
                                int64_t threads, const Arguments& arguments,
                                Bind bind) {
  ASSIGN_OR_RETURN(CUfunction kernel, context.LoadKernel(name, kPtx));
  const LaunchShape shape = {CeilDiv(threads, kThreads), kThreads};
  return Routine{[=, &context](Pointers pointers, std::byte*) {
    Arguments bound = arguments;
    bind(bound, pointers);
    const void* parameters[] = {&bound};
    return context.Launch(kernel, shape, parameters);
  }};
}

builtin::Sums SumsOf(proto::DType dtype, int64_t count, int64_t terms) {
  return {static_cast<builtin::DType>(dtype), count, terms,
          terms < kLeastSharedTerms ? 1 : kWarp};
}

builtin::StridedMatrices StridesOf(const proto::Operand& operand) {
  return {nullptr, operand.strides(0), operand.strides(1), operand.strides(2)};
}

builtin::Sums SumsOf(const proto::Convolution& call) {
  const int64_t inputs = Product(call.input().sizes());
  const int64_t weights = Product(call.filter().sizes());
  const int64_t outputs = Product(call.output().sizes());
  const int64_t features = call.filter().sizes(0);
  switch (call.kind()) {
    case proto::Convolution::INPUT:
      return SumsOf(call.dtype(), inputs, weights / call.input().sizes(1));
    case proto::Convolution::FILTER:
      return SumsOf(call.dtype(), weights, outputs / features);
    default:
      return SumsOf(call.dtype(), outputs, weights / features);
  }
}

}  // namespace

absl::StatusOr<Routine> BuiltinCombine(Context& context, const Stack& stack,
                                       proto::AllReduce::Combiner combiner) {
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

absl::StatusOr<Routine> BuiltinSpread(Context& context, proto::DType dtype,
                                      const Region& region) {
  const int64_t bytes = ElementBytes(dtype);
  const builtin::SpreadArguments arguments = {.element_bytes = bytes,
                                              .count = region.bytes() / bytes,
                                              .row = region.row_bytes / bytes,
                                              .pitch = region.pitch / bytes};
  return Prepare(context, "tarry_spread", arguments.count, arguments,
                 [offset = region.offset](builtin::SpreadArguments& bound,
                                          Pointers pointers) {
                   bound.from = pointers[0];
                   bound.to = pointers[1] + offset;
                 });
}

absl::StatusOr<Routine> Builtin(Context& context, const proto::Matmul& call) {
  const builtin::MatmulArguments arguments = {
      .sums = SumsOf(call.dtype(), Product(call.result().sizes()),
                     call.lhs().sizes(2)),
      .lhs = StridesOf(call.lhs()),
      .rhs = StridesOf(call.rhs()),
      .result = StridesOf(call.result()),
      .result_dtype = static_cast<builtin::DType>(ResultType(call)),
      .rows = call.result().sizes(1),
      .columns = call.result().sizes(2)};
  return Prepare(context, "tarry_matmul",
                 arguments.sums.count * arguments.sums.lanes, arguments,
                 [has_bias = call.has_bias()](builtin::MatmulArguments& bound,
                                              Pointers pointers) {
                   bound.lhs.data = pointers[0];
                   bound.rhs.data = pointers[1];
                   bound.result.data = pointers[2];
                   if (has_bias) bound.bias = pointers[3];
                 });
}

absl::StatusOr<Routine> Builtin(Context& context,
                                const proto::Convolution& call) {
  if (call.strides_size() > builtin::kSpatialRank) {
    return absl::InvalidArgumentError(
        "a convolution on a GPU has at most three spatial dimensions");
  }
  builtin::ConvolutionArguments arguments = {
      .sums = SumsOf(call),
      .kind = static_cast<builtin::ConvolutionKind>(call.kind()),
      .groups = call.groups(),
      .channels = call.filter().sizes(1),
      .features = call.filter().sizes(0) / call.groups()};
  for (int d = 0; d < call.strides_size(); ++d) {
    arguments.spatial[d] = {.input = call.input().sizes(d + 2),
                            .filter = call.filter().sizes(d + 2),
                            .output = call.output().sizes(d + 2),
                            .stride = call.strides(d),
                            .padding = call.padding(d),
                            .dilation = call.dilations(d)};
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
