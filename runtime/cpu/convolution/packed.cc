#include "runtime/cpu/convolution/packed.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cpu/convolution/depthwise.h"
#include "runtime/cpu/convolution/direct.h"
#include "runtime/cpu/convolution/filter_layout.h"
#include "runtime/cpu/convolution/winograd.h"
#include "support/packed_convolution.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

// The thunk's pointers are the filter and the packed filter.
Thunk PreparePacking(ThreadPool& pool, const Convolution& call, bool winograd) {
  return {[&pool, winograd, layout = FilterLayout(call),
           matrices = MatricesOf(call)](Pointers pointers, std::byte*) {
    auto* packed = reinterpret_cast<float*>(pointers[1]);
    layout.Pack(reinterpret_cast<const float*>(pointers[0]), packed, pool);
    if (winograd) AppendWinogradFilter(matrices, packed, pool);
    return absl::OkStatus();
  }};
}

Thunk PrepareProducts(ThreadPool& pool, const Convolution& call, bool winograd,
                      const EpilogueOperands& epilogue) {
  if (winograd) return PrepareWinograd(pool, call, epilogue);
  return MatricesOf(call).depthwise ? PrepareDepthwise(pool, call, epilogue)
                                    : PrepareDirect(pool, call, epilogue);
}

// Whether these could be a filter's sizes, whose product cannot overflow.
bool AreFilterSizes(std::span<const int64_t> sizes) {
  double count = 1;
  for (const int64_t size : sizes) count *= static_cast<double>(size);
  return sizes.size() >= 3 && sizes.size() <= 5 &&
         std::ranges::min(sizes) > 0 && count < 0x1p40;
}

absl::Status CheckPacked(const proto::Step& call, const proto::Operand& packed,
                         const Convolution& convolution) {
  const bool winograd = HasFlag(call, "winograd");
  if (winograd &&
      !WinogradApplies(convolution.filter.sizes(), convolution.strides,
                       convolution.dilations, convolution.groups)) {
    return MalformedCall(call, "a filter that Winograd's algorithm applies to");
  }
  if (convolution.filter.dtype() != proto::F32 ||
      packed.dtype() != proto::F32 || packed.sizes_size() != 1 ||
      packed.strides(0) != 1 ||
      packed.sizes(0) != MatricesOf(convolution).PackedSize(winograd)) {
    return MalformedCall(call, "a packed f32 filter of the right size");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Thunk> PreparePackFilter(const proto::Step& call,
                                        ThreadPool& pool) {
  if (call.operands_size() != 1 || call.results_size() != 1 ||
      !AreFilterSizes(call.operands(0).sizes())) {
    return MalformedCall(call, "one filter and one result");
  }
  const proto::Operand& filter = call.operands(0);
  const auto has = [&](std::string_view name, int count) {
    const std::span<const int64_t> values = ParameterOf(call, name);
    return std::ssize(values) == count && std::ranges::min(values) > 0;
  };
  const int spatial = filter.sizes_size() - 2;
  if (!has("strides", spatial) || !has("dilations", spatial) ||
      !has("groups", 1) || filter.sizes(0) % ParameterOf(call, "groups")[0]) {
    return MalformedCall(call, "strides, dilations and groups that fit");
  }
  const auto list = [&](std::string_view name) {
    const std::span<const int64_t> values = ParameterOf(call, name);
    return std::vector(values.begin(), values.end());
  };
  const Convolution convolution = {.kind = HasFlag(call, "transposed")
                                               ? Convolution::kInput
                                               : Convolution::kOutput,
                                   .filter = filter,
                                   .strides = list("strides"),
                                   .dilations = list("dilations"),
                                   .groups = list("groups")[0]};
  RETURN_IF_ERROR(CheckPacked(call, call.results(0), convolution));
  return PreparePacking(pool, convolution, HasFlag(call, "winograd"));
}

absl::StatusOr<Thunk> PreparePackedConvolution(const proto::Step& call,
                                               ThreadPool& pool) {
  const std::span<const int64_t> filter = ParameterOf(call, "filter");
  if (call.operands_size() < 2 || !AreFilterSizes(filter))
    return MalformedCall(call, "a packed filter, and the filter's sizes");
  proto::Step plain = call;
  plain.mutable_call()->set_routine(
      HasFlag(call, "transposed") ? kConvolutionInputGradient : kConvolution);
  plain.mutable_operands()->DeleteSubrange(1, call.operands_size() - 1);
  *plain.add_operands() = DenseOperand(proto::F32, filter);
  ASSIGN_OR_RETURN(const Convolution convolution, Convolution::Parse(plain));
  RETURN_IF_ERROR(CheckPacked(call, call.operands(1), convolution));
  ASSIGN_OR_RETURN(const auto epilogue,
                   EpilogueOperands::Parse(call, call.results(0).sizes(1)));
  return PrepareProducts(pool, convolution, HasFlag(call, "winograd"),
                         epilogue);
}

Thunk PreparePackingEachTime(ThreadPool& pool, const Convolution& call,
                             bool winograd) {
  const Thunk pack = PreparePacking(pool, call, winograd);
  const Thunk products = PrepareProducts(pool, call, winograd, {});
  const int64_t packed_bytes =
      MatricesOf(call).PackedSize(winograd) * int64_t{sizeof(float)};
  const auto run = [=](Pointers pointers, std::byte* packed) {
    RETURN_IF_ERROR(pack.run({{pointers[1], packed}}, nullptr));
    return products.run({{pointers[0], packed, pointers[2]}},
                        packed + packed_bytes);
  };
  return {run, packed_bytes + products.workspace_bytes};
}

}  // namespace tarry::runtime::cpu
