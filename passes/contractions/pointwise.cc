#include "passes/contractions/pointwise.h"

#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/simplify/simplify.h"

namespace tarry {
namespace {

using ::mlir::Value;

// The sizes of a convolution's tensors, with each image as one dimension.
struct Sizes {
  explicit Sizes(ConvolutionOp op) {
    const ConvolutionTensors tensors = TensorsOf(op);
    batch = ShapeOf(tensors.input)[op.getInputDims()[0]];
    channels = ShapeOf(tensors.input)[op.getInputDims()[1]];
    features = ShapeOf(tensors.output)[op.getOutputDims()[1]];
    pixels = CountOf(tensors.input) / batch / channels;
  }

  int64_t batch, channels, features, pixels;
};

bool IsPointwise(ConvolutionOp op) {
  const Sizes sizes(op);
  return ElementOf(op).isF32() && op.getGroups() == 1 &&
         CountOf(TensorsOf(op).filter) == sizes.features * sizes.channels &&
         llvm::all_of(op.getStrides(), [](int64_t n) { return n == 1; }) &&
         llvm::all_of(op.getPadding(), [](int64_t n) { return n == 0; });
}

// The filter as [features, channels].
Value FilterMatrix(ConvolutionOp op, GraphBuilder& b) {
  const Sizes sizes(op);
  return b.Reshape(b.Transpose(TensorsOf(op).filter, op.getFilterDims()),
                   {sizes.features, sizes.channels});
}

Value AsChannelsLastDot(ConvolutionOp op, GraphBuilder& b) {
  const Sizes sizes(op);
  const auto rows = [&](Value tensor) {
    const int64_t count = sizes.batch * sizes.pixels;
    return b.Reshape(tensor, {count, CountOf(tensor) / count});
  };
  Value lhs = rows(op.getLhs()), rhs;
  if (op.getKind() == ConvolutionKind::kFilter) {
    rhs = rows(op.getRhs());
    if (op.getFilterDims()[0] < op.getFilterDims()[1]) std::swap(lhs, rhs);
    lhs = b.TransposeMatrices(lhs);
  } else {
    rhs = FilterMatrix(op, b);
    if (op.getKind() == ConvolutionKind::kOutput)
      rhs = b.TransposeMatrices(rhs);
  }
  return b.Reshape(b.Dot(lhs, rhs, op.getAllowTf32()), ShapeOf(op));
}

// Whether the images are stored with their channels first, and are large enough
// to repay reading the filter, or writing its gradient, for each one.
bool SuitsChannelsFirst(ConvolutionOp op) {
  const auto is_transposed = [](Value value) {
    auto reindex = value.getDefiningOp<ReindexOp>();
    return reindex && !KeepsOrder(reindex);
  };
  const Sizes sizes(op);
  return IsPointwise(op) && llvm::is_sorted(op.getInputDims()) &&
         llvm::is_sorted(op.getFilterDims()) &&
         llvm::is_sorted(op.getOutputDims()) && !is_transposed(op.getLhs()) &&
         sizes.pixels >= std::max(sizes.channels, sizes.features);
}

Value AsChannelsFirstDot(ConvolutionOp op, GraphBuilder& b) {
  const Sizes sizes(op);
  const auto images = [&](Value tensor) {
    return b.Reshape(tensor, {sizes.batch, ShapeOf(tensor)[1], sizes.pixels});
  };
  const Value source = images(op.getLhs());
  if (op.getKind() == ConvolutionKind::kFilter) {
    const Value output = images(op.getRhs());
    const Value each =
        b.Dot(output, b.TransposeMatrices(source), op.getAllowTf32());
    return b.Reshape(b.Reduce(Combiner::kAdd, each, {0}), ShapeOf(op));
  }
  Value filter = b.Reindex(FilterMatrix(op, b), {1, 2},
                           {sizes.batch, sizes.features, sizes.channels});
  if (op.getKind() == ConvolutionKind::kInput)
    filter = b.TransposeMatrices(filter);
  return b.Reshape(b.Dot(filter, source, op.getAllowTf32()), ShapeOf(op));
}

void RewritePointwise(mlir::func::FuncOp function,
                      Value (*rewrite)(ConvolutionOp, GraphBuilder&)) {
  if (llvm::none_of(function.getOps<ConvolutionOp>(), IsPointwise)) return;
  Simplify(function, [&](mlir::Operation* op, GraphBuilder& b) -> Value {
    auto convolution = llvm::dyn_cast<ConvolutionOp>(op);
    return convolution && IsPointwise(convolution) ? rewrite(convolution, b)
                                                   : nullptr;
  });
}

}  // namespace

void MultiplyPointwise(mlir::func::FuncOp function) {
  RewritePointwise(function, AsChannelsLastDot);
}

void MultiplyChannelsFirst(mlir::func::FuncOp function) {
  if (llvm::all_of(function.getOps<ConvolutionOp>(), SuitsChannelsFirst))
    RewritePointwise(function, AsChannelsFirstDot);
}

}  // namespace tarry
