#include "passes/contractions/pack_filters.h"

#include "ir/graph.h"
#include "ir/strided.h"
#include "passes/analysis/invariants.h"
#include "passes/contractions/epilogue.h"
#include "passes/contractions/routines.h"
#include "support/packed_convolution.h"

namespace tarry {
namespace {

using Ints = llvm::ArrayRef<int64_t>;

// With a few tiles, reading Winograd's larger filter would be the bottleneck.
constexpr int64_t kLeastTiles = 12;

Ints ParameterOf(CallOp call, llvm::StringRef name) {
  return call.getParametersAttr().getAs<mlir::DenseI64ArrayAttr>(name);
}

// Whether few lanes would multiply the zeros that pad a panel.
bool FillsVectors(const FilterMatrices& matrices) {
  return matrices.depthwise
             ? matrices.columns >= kLeastDepthwiseChannels
             : 4 * matrices.columns >= 3 * matrices.padded_columns();
}

// Replaces `call` by the call that it returns, or else returns null.
CallOp WithPackedFilter(CallOp call) {
  const std::string_view routine = call.getRoutine();
  const bool transposed = routine == kConvolutionInputGradient;
  if ((routine != kConvolution && !transposed) || !call.getViews() ||
      !ElementOf(call.getResult(0)).isF32() ||
      !IsInvariant(call.getOperand(1))) {
    return nullptr;
  }
  const llvm::SmallVector<StridedView> views = ViewsOf(call);
  const StridedView &source = views[0], &filter = views[1], &result = views[2];
  const Ints strides = ParameterOf(call, "strides");
  const Ints dilations = ParameterOf(call, "dilations");
  const int64_t groups = ParameterOf(call, "groups")[0];
  const auto matrices = FilterMatrices::Of(filter.sizes, groups, transposed);
  if (!FillsVectors(matrices)) return nullptr;
  const bool winograd =
      WinogradApplies(filter.sizes, strides, dilations, groups) &&
      WinogradPays(filter.sizes, result.sizes, kLeastTiles);

  CallOp pack =
      CallInPlaceOf(call, kPackFilter, filter,
                    TypeOf(filter.base).clone({matrices.PackedSize(winograd)}),
                    {{"strides", strides},
                     {"dilations", dilations},
                     {"groups", {groups}},
                     {"transposed", {transposed}},
                     {"winograd", {winograd}}});
  const StridedView packed = StridedView::Dense(pack.getResult(0));
  CallOp packed_call = CallInPlaceOf(call, kPackedConvolution, {source, packed},
                                     call.getResultTypes(),
                                     {{"strides", strides},
                                      {"padding", ParameterOf(call, "padding")},
                                      {"dilations", dilations},
                                      {"groups", {groups}},
                                      {"filter", filter.sizes},
                                      {"transposed", {transposed}},
                                      {"winograd", {winograd}}});
  SetViews(packed_call, {source, packed, result});
  packed_call.setWork(call.getWork());
  call->replaceAllUsesWith(packed_call);
  call.erase();
  return packed_call;
}

}  // namespace

void PackFilters(mlir::func::FuncOp function) {
  for (CallOp call : llvm::to_vector(function.getOps<CallOp>())) {
    if (CallOp packed = WithPackedFilter(call))
      Epilogue::Match(packed.getResult(0)).FuseInto(packed);
  }
  RemoveDeadCode(function.front());
}

}  // namespace tarry
