#include "runtime/cpu/convolution/convolution.h"

#include <utility>

#include "runtime/cpu/convolution/depthwise.h"
#include "runtime/cpu/convolution/direct.h"
#include "runtime/cpu/convolution/filter_layout.h"
#include "runtime/cpu/convolution/packed.h"
#include "runtime/cpu/convolution/primitive.h"
#include "runtime/cpu/convolution/thin.h"
#include "runtime/cpu/convolution/unfolded.h"
#include "runtime/cpu/convolution/winograd.h"
#include "support/packed_convolution.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

// Enough tiles to repay transforming the filter in every call.
constexpr int64_t kLeastTiles = 96;

bool ShouldUseWinograd(const Convolution& call) {
  const proto::Operand& result =
      call.kind == Convolution::kInput ? call.input : call.output;
  return WinogradApplies(call.filter.sizes(), call.strides, call.dilations,
                         call.groups) &&
         WinogradPays(call.filter.sizes(), result.sizes(), kLeastTiles);
}

// The cases in which even oneDNN's optimised kernels are slow.
bool IsFasterDirect(const Convolution& call) {
  const FilterMatrices matrices = MatricesOf(call);
  if (matrices.depthwise) return matrices.columns >= kLeastDepthwiseChannels;
  // Gathering patches does not pay for a small matrix.
  if (matrices.rows() < 64 || matrices.columns < kPanelColumns) return false;
  // They take a window one tap at a time, however few its channels.
  const bool is_shallow = matrices.depth <= 4;
  if (call.kind == Convolution::kOutput && is_shallow)
    return matrices.columns >= 2 * kPanelColumns;
  // Some of them handle channels that fill no whole vectors poorly.
  const bool is_ragged = matrices.columns % kPanelColumns != 0 ||
                         (!is_shallow && matrices.depth % kPanelColumns != 0);
  return is_ragged &&
         (call.kind == Convolution::kFilter || Product(call.dilations) > 1 ||
          (call.kind == Convolution::kInput && Product(call.strides) > 1));
}

absl::StatusOr<Algorithm> ChooseAlgorithm(const Convolution& call,
                                          const OneDnn& onednn) {
  const bool is_f32 = call.dtype() == proto::F32;
  if (is_f32 && ShouldUseWinograd(call)) return Algorithm::kWinograd;
  if (ShouldUnfold(call)) return Algorithm::kUnfolded;
  if (!is_f32) return Algorithm::kPrimitive;
  if (IsThin(call, onednn.pool().threads())) return Algorithm::kThin;
  if (IsFasterDirect(call)) return Algorithm::kDirect;
  ASSIGN_OR_RETURN(const auto primitive,
                   ConvolutionPrimitive::Plan(onednn, call));
  return primitive.is_fast ? Algorithm::kPrimitive : Algorithm::kDirect;
}

Thunk PrepareFilterGradient(ThreadPool& pool, const Convolution& call,
                            bool winograd) {
  if (winograd) return PrepareWinogradFilterGradient(pool, call);
  return MatricesOf(call).depthwise ? PrepareDepthwiseFilterGradient(pool, call)
                                    : PrepareDirectFilterGradient(pool, call);
}

}  // namespace

absl::StatusOr<Thunk> PrepareWith(Algorithm algorithm, const Convolution& call,
                                  OneDnn& onednn) {
  if (algorithm == Algorithm::kPrimitive) {
    ASSIGN_OR_RETURN(const auto primitive,
                     ConvolutionPrimitive::Plan(onednn, call));
    ASSIGN_OR_RETURN(Thunk thunk, onednn.Instantiate(primitive.descriptor,
                                                     primitive.arguments));
    return call.InCallOrder(std::move(thunk));
  }
  if (algorithm == Algorithm::kUnfolded) {
    ASSIGN_OR_RETURN(Thunk thunk, PrepareUnfolded(onednn, call));
    return call.InCallOrder(std::move(thunk));
  }
  if (algorithm == Algorithm::kThin)
    return call.InCallOrder(PrepareThin(onednn.pool(), call));
  const bool winograd = algorithm == Algorithm::kWinograd;
  return call.kind == Convolution::kFilter
             ? PrepareFilterGradient(onednn.pool(), call, winograd)
             : PreparePackingEachTime(onednn.pool(), call, winograd);
}

absl::StatusOr<Thunk> PrepareConvolution(const proto::Step& call,
                                         OneDnn& onednn) {
  if (call.call().routine() == kPackFilter)
    return PreparePackFilter(call, onednn.pool());
  if (call.call().routine() == kPackedConvolution)
    return PreparePackedConvolution(call, onednn.pool());
  ASSIGN_OR_RETURN(const Convolution convolution, Convolution::Parse(call));
  ASSIGN_OR_RETURN(const Algorithm algorithm,
                   ChooseAlgorithm(convolution, onednn));
  return PrepareWith(algorithm, convolution, onednn);
}

}  // namespace tarry::runtime::cpu
