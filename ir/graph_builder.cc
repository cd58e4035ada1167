#include "ir/graph_builder.h"

#include <utility>

#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace tarry {

using ::mlir::Value;

mlir::TypedAttr NumberAttr(mlir::Type element, double value) {
  if (!element.isInteger()) return mlir::FloatAttr::get(element, value);
  const llvm::APInt bits(64, static_cast<int64_t>(value), /*isSigned=*/true);
  return mlir::IntegerAttr::get(element,
                                bits.trunc(element.getIntOrFloatBitWidth()));
}

Shape FirstDims(int64_t count) { return llvm::to_vector<6>(llvm::seq(count)); }

Shape DimsOutside(llvm::ArrayRef<int64_t> dims, size_t rank) {
  Shape others;
  for (int64_t dim = 0; std::cmp_less(dim, rank); ++dim) {
    if (!llvm::is_contained(dims, dim)) others.push_back(dim);
  }
  return others;
}

Value GraphBuilder::Constant(mlir::TypedAttr value, Ints shape) {
  return Create<ConstantOp>(shape, value.getType(), value);
}

Value GraphBuilder::Filled(Value like, double value) {
  return Constant(NumberAttr(ElementOf(like), value), ShapeOf(like));
}

Value GraphBuilder::Iota(int64_t start, Ints strides, Ints shape) {
  return Create<IotaOp>(shape, builder_.getI64Type(), start, strides);
}

Value GraphBuilder::Positions(Ints shape, int64_t dim) {
  Shape strides(shape.size(), 0);
  strides[dim] = 1;
  return Iota(0, strides, shape);
}

Value GraphBuilder::Copy(mlir::Operation* op, mlir::ValueRange operands,
                         Ints shape) {
  mlir::Operation* copy = builder_.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(TypeOf(op->getResult(0)).clone(shape));
  return Finish(copy);
}

Value GraphBuilder::Map(ScalarFunction function, llvm::ArrayRef<Value> inputs,
                        mlir::Type element) {
  if (!element) {
    element = SignatureOf(function).types == ScalarSignature::Types::kComparison
                  ? builder_.getI1Type()
                  : ElementOf(inputs.back());
  }
  return Create<MapOp>(ShapeOf(inputs[0]), element, function, inputs);
}

Value GraphBuilder::Convert(Value input, mlir::Type element) {
  if (ElementOf(input) == element) return input;
  return Map(ScalarFunction::kConvert, input, element);
}

Value GraphBuilder::Reindex(Value input, Ints dims, Ints shape) {
  return Create<ReindexOp>(shape, ElementOf(input), input, dims);
}

Value GraphBuilder::Transpose(Value input, Ints order) {
  if (mlir::isIdentityPermutation(order)) return input;
  return Reindex(input, mlir::invertPermutationVector(order),
                 mlir::applyPermutation(ShapeOf(input), order));
}

Value GraphBuilder::TransposeMatrices(Value input) {
  Shape order = FirstDims(TypeOf(input).getRank());
  std::swap(order.end()[-1], order.end()[-2]);
  return Transpose(input, order);
}

Value GraphBuilder::Reshape(Value input, Ints shape) {
  return Create<ReshapeOp>(shape, ElementOf(input), input);
}

Value GraphBuilder::Slice(Value input, const Box& box) {
  const Box::Attributes attributes = box.ToAttributes();
  return Create<SliceOp>(attributes.sizes, ElementOf(input), input,
                         attributes.shifts, attributes.offsets,
                         attributes.strides, attributes.shifted_dims);
}

Value GraphBuilder::UpdateSlice(Value input, Value update, const Box& box) {
  const Box::Attributes attributes = box.ToAttributes();
  return Create<UpdateSliceOp>(ShapeOf(input), ElementOf(input), input, update,
                               attributes.shifts, attributes.offsets,
                               attributes.strides, attributes.shifted_dims);
}

Value GraphBuilder::Concatenate(llvm::ArrayRef<Value> inputs, int64_t dim) {
  Shape shape(ShapeOf(inputs[0]));
  for (Value input : inputs.drop_front()) shape[dim] += ShapeOf(input)[dim];
  return Create<ConcatenateOp>(shape, ElementOf(inputs[0]), inputs, dim);
}

Value GraphBuilder::Gather(Value input, llvm::ArrayRef<Value> indices,
                           Ints dims, Ints shape) {
  return Create<GatherOp>(shape, ElementOf(input), input, indices, dims);
}

Value GraphBuilder::Scatter(Combiner combiner, Value input, Value update,
                            llvm::ArrayRef<Value> indices, Ints dims) {
  return Create<ScatterOp>(ShapeOf(input), ElementOf(input), combiner, input,
                           update, indices, dims);
}

Value GraphBuilder::Reduce(Combiner combiner, Value input, Ints dims) {
  Shape shape;
  for (auto [dim, size] : llvm::enumerate(ShapeOf(input))) {
    if (!llvm::is_contained(dims, dim)) shape.push_back(size);
  }
  return Create<ReduceOp>(shape, ElementOf(input), combiner, input, dims);
}

Value GraphBuilder::Scan(Combiner combiner, Value input, int64_t dim) {
  return Create<ScanOp>(ShapeOf(input), ElementOf(input), combiner, input, dim);
}

Value GraphBuilder::Dot(Value lhs, Value rhs, bool allow_tf32) {
  Shape shape(ShapeOf(lhs));
  shape.back() = ShapeOf(rhs).back();
  return Create<DotOp>(shape, ElementOf(lhs), lhs, rhs, allow_tf32);
}

}  // namespace tarry
