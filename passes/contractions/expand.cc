#include "passes/contractions/expand.h"

#include <algorithm>
#include <cstdint>

#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "passes/analysis/invariants.h"
#include "passes/analysis/recomputation.h"
#include "passes/simplify/simplify.h"

namespace tarry {
namespace {

using ::mlir::Type;
using ::mlir::Value;
using Ints = llvm::ArrayRef<int64_t>;
using enum ScalarFunction;

// Up to this size a dimension is too short for a library's register tiles.
constexpr int64_t kThin = 4;

//===----------------------------------------------------------------------===//
// Dots
//===----------------------------------------------------------------------===//

bool IsElementwise(Value value) {
  mlir::Operation* op = value.getDefiningOp();
  while (llvm::isa_and_nonnull<ViewLike>(op)) {
    op = op->getOperand(0).getDefiningOp();
  }
  return llvm::isa_and_nonnull<MapOp>(op);
}

// Whether `matrix` is large, and the library can read it where it already is.
bool IsStreamable(Value matrix) {
  constexpr int64_t kLeastElements = 1 << 14;
  const Type element = ElementOf(matrix);
  const Value base = MatrixView(matrix).base;
  return (element.isF32() || element.isBF16()) &&
         Product(ShapeOf(matrix).take_back(2)) >= kLeastElements &&
         (llvm::isa<mlir::BlockArgument>(base) || IsInvariant(base));
}

bool IsFasterFused(DotOp op, const DeviceModel& device) {
  const int64_t m = ShapeOf(op).end()[-2], n = ShapeOf(op).back();
  if (ShapeOf(op.getLhs()).back() <= kThin) return true;
  if (std::min(m, n) > kThin) return false;
  const Value matrix = m > n ? op.getLhs() : op.getRhs();
  if (device.streams_matrices && std::max(m, n) > kThin && IsStreamable(matrix))
    return false;
  return std::min(m, n) == 1 || IsElementwise(matrix);
}

// The dots that, as library calls, would force an implicit value into memory.
llvm::DenseSet<mlir::Operation*> ReadersOfImplicitValues(
    mlir::Block& block, int64_t storable_bytes) {
  const auto implicit = ImplicitValues::ForKernels(block, storable_bytes);
  llvm::DenseSet<mlir::Operation*> readers;
  for (DotOp dot : block.getOps<DotOp>()) {
    for (mlir::OpOperand& operand : dot->getOpOperands()) {
      if (implicit.Contains(operand.get()) && IsMatrixOfThinProduct(operand)) {
        readers.insert(dot);
      }
    }
  }
  return readers;
}

Value ExpandDot(DotOp op, GraphBuilder& b) {
  const Value lhs = op.getLhs(), rhs = op.getRhs();
  const Type accumulator = Widened(ElementOf(op));
  const int64_t m = ShapeOf(op).end()[-2], n = ShapeOf(op).back();
  if (ShapeOf(lhs).back() <= kThin) {
    const Value wide_lhs = b.Convert(lhs, accumulator);
    return SumOfOuterProducts(wide_lhs, b.Convert(rhs, accumulator), b);
  }
  if (n > kThin || n >= m) return SumOfProducts(lhs, rhs, b);
  // The large operand should be the one that is read in order.
  const Value thin = b.TransposeMatrices(rhs);
  return b.TransposeMatrices(SumOfProducts(thin, b.TransposeMatrices(lhs), b));
}

//===----------------------------------------------------------------------===//
// Convolutions
//===----------------------------------------------------------------------===//

// Expands a convolution into a sum of products. Features and channels are per
// group. Positions are the output's, unless the input is being computed.
class ConvolutionExpander {
 public:
  ConvolutionExpander(ConvolutionOp op, GraphBuilder& b)
      : op_(op), b_(b), spatial_(std::ssize(op.getStrides())) {
    const ConvolutionTensors tensors = TensorsOf(op);
    input_ = {tensors.input, op.getInputDims(), {kBatch, kGroup, kChannel}, 1};
    filter_ = {
        tensors.filter, op.getFilterDims(), {kGroup, kFeature, kChannel}, 0};
    output_ = {
        tensors.output, op.getOutputDims(), {kBatch, kGroup, kFeature}, 1};
    Shape windows, positions;
    for (int64_t d = 0; d < spatial_; ++d) {
      windows.push_back(Window(d));
      positions.push_back(Position(d));
    }
    input_.axes.append(positions);
    filter_.axes.append(windows);
    output_.axes.append(positions);

    // Positions come last, as they are the longest run through memory.
    switch (op.getKind()) {
      case ConvolutionKind::kOutput:
        Arrange({{kBatch, kGroup, kFeature, kChannel}, windows, positions});
        break;
      case ConvolutionKind::kInput:
        Arrange({{kBatch, kGroup, kChannel, kFeature}, windows, positions});
        break;
      case ConvolutionKind::kFilter:
        Arrange({{kGroup, kFeature, kChannel}, windows, {kBatch}, positions});
        break;
    }
  }

  Value Expand() {
    if (op_.getKind() == ConvolutionKind::kInput) {
      // A position that no output reads contributes no product at all.
      const Patches patches = Gather(output_);
      const Value product = b_.Map(kMul, {patches.values, Spread(filter_)});
      return Sum(ZeroOutside(product, patches.valid), input_);
    }
    const bool is_output = op_.getKind() == ConvolutionKind::kOutput;
    const Patches patches = Gather(input_);
    const Value padded = ZeroOutside(patches.values, patches.valid);
    return Sum(b_.Map(kMul, {padded, Spread(is_output ? filter_ : output_)}),
               is_output ? output_ : filter_);
  }

 private:
  enum Axis : uint8_t { kBatch, kGroup, kFeature, kChannel, kFirstSpatial };
  int64_t Window(int64_t d) const { return kFirstSpatial + d; }
  int64_t Position(int64_t d) const { return kFirstSpatial + spatial_ + d; }

  struct Tensor {
    Value value;
    Ints dims;
    Shape axes;       // Of the logical dimensions, with the groups split off.
    int64_t grouped;  // The logical dimension that holds the groups.

    Shape LogicalShape() const {
      return Shape(mlir::applyPermutation(ShapeOf(value), dims));
    }
  };

  struct Patches {
    Value values, valid;
  };

  Shape GroupedShape(const Tensor& tensor) {
    Shape shape = tensor.LogicalShape();
    shape[tensor.grouped] /= op_.getGroups();
    shape.insert(shape.begin() + tensor.grouped, op_.getGroups());
    return shape;
  }

  void Arrange(llvm::ArrayRef<Ints> runs) {
    Shape order;
    for (Ints run : runs) llvm::append_range(order, run);
    dim_of_ = mlir::invertPermutationVector(order);
    shape_.resize(order.size());
    const bool is_input = op_.getKind() == ConvolutionKind::kInput;
    for (const Tensor* tensor : {&filter_, is_input ? &input_ : &output_}) {
      for (auto [axis, size] : llvm::zip(tensor->axes, GroupedShape(*tensor))) {
        shape_[dim_of_[axis]] = size;
      }
    }
  }

  Shape DimsOf(const Tensor& tensor) const {
    return Shape(llvm::map_range(tensor.axes,
                                 [&](int64_t axis) { return dim_of_[axis]; }));
  }

  Value Grouped(const Tensor& tensor) {
    return b_.Reshape(b_.Transpose(tensor.value, tensor.dims),
                      GroupedShape(tensor));
  }

  Value Upcast(Value value) {
    return b_.Convert(value, Widened(ElementOf(value)));
  }

  Value Spread(const Tensor& tensor) {
    return Upcast(b_.Reindex(Grouped(tensor), DimsOf(tensor), shape_));
  }

  // Gathers the input's (or output's) patch for each position of the other.
  Patches Gather(const Tensor& tensor) {
    const bool backward = &tensor == &output_;
    Shape dims = DimsOf(tensor);
    llvm::SmallVector<Value> indices;
    Value valid;
    const auto require = [&](ScalarFunction test, Value x, Value y) {
      const Value holds = b_.Map(test, {x, y});
      valid = valid ? b_.Map(kAnd, {valid, holds}) : holds;
    };
    const auto number = [&](int64_t value) {
      return b_.Iota(value, Shape(shape_.size(), 0), shape_);
    };
    for (int64_t d = 0; d < spatial_; ++d) {
      const int64_t stride = op_.getStrides()[d], sign = backward ? -1 : 1;
      const int64_t size = tensor.LogicalShape()[d + 2];
      Shape strides(shape_.size(), 0);
      strides[dim_of_[Position(d)]] = backward ? 1 : stride;
      strides[dim_of_[Window(d)]] = sign * op_.getDilations()[d];
      Value index = b_.Iota(-sign * op_.getPadding()[d], strides, shape_);
      require(kLe, number(0), index);
      require(kLt, index, number(backward ? size * stride : size));
      if (backward && stride > 1) {
        require(kEq, b_.Map(kRem, {index, number(stride)}), number(0));
        index = b_.Map(kDiv, {index, number(stride)});
      }
      indices.push_back(index);
      dims[d + 3] = -1;
    }
    return {Upcast(b_.Gather(Grouped(tensor), indices, dims, shape_)), valid};
  }

  Value ZeroOutside(Value value, Value valid) {
    return b_.Map(kSelect, {valid, value, b_.Filled(value, 0)});
  }

  Value Sum(Value products, const Tensor& result) {
    const Shape reduced = DimsOutside(DimsOf(result), shape_.size());
    const Value sum = b_.Reshape(b_.Reduce(Combiner::kAdd, products, reduced),
                                 result.LogicalShape());
    return b_.Reindex(sum, result.dims, ShapeOf(result.value));
  }

  ConvolutionOp op_;
  GraphBuilder& b_;
  int64_t spatial_;
  Tensor input_, filter_, output_;
  Shape shape_;
  Shape dim_of_;  // For each axis, its dimension in `shape_`.
};

Value Upcast(ConvolutionOp op, Type element, GraphBuilder& b) {
  const Value operands[] = {b.Convert(op.getLhs(), element),
                            b.Convert(op.getRhs(), element)};
  return b.Create<ConvolutionOp>(ShapeOf(op), element, operands,
                                 op->getAttrs());
}

// Gives the result in the accumulator's type, or null to leave `op` alone.
Value Expand(mlir::Operation* op, const PassOptions& options, GraphBuilder& b) {
  auto dot = llvm::dyn_cast<DotOp>(op);
  if (dot && options.optimize && IsFasterFused(dot, options.device))
    return ExpandDot(dot, b);

  const auto& library =
      dot ? options.device.matmul_dtypes : options.device.convolution_dtypes;
  const Type element = ElementOf(op->getResult(0));
  const Type wide = Widened(element);
  if (llvm::is_contained(library, DTypeOf(element))) return nullptr;
  const bool widen = llvm::is_contained(library, DTypeOf(wide));
  if (dot) {
    if (!widen) return ExpandDot(dot, b);
    const Value lhs = b.Convert(dot.getLhs(), wide);
    return b.Dot(lhs, b.Convert(dot.getRhs(), wide), /*allow_tf32=*/false);
  }
  auto convolution = llvm::cast<ConvolutionOp>(op);
  return widen ? Upcast(convolution, wide, b)
               : ConvolutionExpander(convolution, b).Expand();
}

}  // namespace

Value SumOfOuterProducts(Value lhs, Value rhs, GraphBuilder& b) {
  Shape shape(ShapeOf(lhs));
  shape.back() = ShapeOf(rhs).back();
  const int64_t row = std::ssize(shape) - 2, column = row + 1;
  const auto spread = [&](Value matrix, int64_t dim, int64_t k) {
    Box box = Box::Whole(ShapeOf(matrix));
    box.spans[dim] = {.offset = k};
    Shape dims = FirstDims(column + 1);
    dims[dim] = -1;
    return b.Reindex(b.Slice(matrix, box), dims, shape);
  };
  Value sum;
  for (int64_t k = 0; k < ShapeOf(lhs).back(); ++k) {
    const Value x = spread(lhs, column, k), y = spread(rhs, row, k);
    if (!sum) sum = b.Filled(x, 0);
    sum = ElementOf(lhs).isInteger() ? b.Map(kAdd, {sum, b.Map(kMul, {x, y})})
                                     : b.Map(kFma, {x, y, sum});
  }
  return sum;
}

// Iterates over [batch, m, n, k] or [batch, m, k, n], to match `rhs` in memory.
Value SumOfProducts(Value lhs, Value rhs, GraphBuilder& b) {
  const int64_t m = TypeOf(lhs).getRank() - 2;
  const bool k_is_innermost = MatrixView(rhs).strides[m] == 1;
  const int64_t k = k_is_innermost ? m + 2 : m + 1;
  const int64_t n = k_is_innermost ? m + 1 : m + 2;
  Shape shape(ShapeOf(lhs));
  shape.resize(m + 3);
  shape[k] = ShapeOf(lhs).back();
  shape[n] = ShapeOf(rhs).back();
  const auto spread = [&](Value matrix, int64_t row, int64_t column) {
    Shape dims = FirstDims(m);
    dims.append({row, column});
    return b.Reindex(b.Convert(matrix, Widened(ElementOf(matrix))), dims,
                     shape);
  };
  return b.Reduce(Combiner::kAdd,
                  b.Map(kMul, {spread(lhs, m, k), spread(rhs, k, n)}), k);
}

void ExpandContractions(mlir::func::FuncOp function,
                        const PassOptions& options) {
  const auto is_contraction = llvm::IsaPred<DotOp, ConvolutionOp>;
  if (llvm::none_of(function.front(), is_contraction)) return;
  const llvm::DenseSet<mlir::Operation*> fused =
      ReadersOfImplicitValues(function.front(), options.storable_bytes);
  Simplify(function, [&](mlir::Operation* op, GraphBuilder& b) -> Value {
    if (!is_contraction(op)) return nullptr;
    const Value sum = fused.contains(op) ? ExpandDot(llvm::cast<DotOp>(op), b)
                                         : Expand(op, options, b);
    return sum ? b.Convert(sum, ElementOf(op->getResult(0))) : nullptr;
  });
}

}  // namespace tarry
