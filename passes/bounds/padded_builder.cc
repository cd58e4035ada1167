#include "passes/bounds/padded_builder.h"

#include <algorithm>

#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry {

using ::mlir::Value;
using enum ScalarFunction;

Value PaddedBuilder::Splat(Number number, Ints shape) {
  if (number.is_fixed()) return Iota(number.value, Shape(shape.size()), shape);
  return Splat(block_.getArguments().take_back(symbols_.count())[number.symbol],
               shape);
}

Value PaddedBuilder::UnpaddedPositions(Number size) {
  if (!symbols_.HasGaps(size)) return Positions(symbols_.PaddedSize(size), 0);
  const Numbers factors = symbols_.FactorsOf(size);
  const Shape shape = symbols_.PaddedShape(factors);
  Value position = Positions(shape, 0);
  for (int64_t i = 1; i < std::ssize(factors); ++i) {
    position =
        Map(kAdd, {Apply(kMul, position, factors[i]), Positions(shape, i)});
  }
  return Reshape(position, Product(shape));
}

Value PaddedBuilder::IsValid(Sizes sizes, Ints dims) {
  const Shape padded = symbols_.PaddedShape(sizes);
  Value all;
  for (const int64_t dim : dims) {
    const Numbers factors = symbols_.FactorsOf(sizes[dim]);
    const Shape shape = symbols_.PaddedShape(factors);
    for (auto [i, factor] : llvm::enumerate(factors)) {
      if (factor.is_fixed()) continue;
      const Value inside =
          Apply(kLt, Positions(shape, static_cast<int64_t>(i)), factor);
      const Value valid = Along(Reshape(inside, padded[dim]), dim, padded);
      all = all ? Map(kAnd, {all, valid}) : valid;
    }
  }
  return all;
}

Value PaddedBuilder::Masked(Value x, Sizes sizes, Ints dims,
                            mlir::TypedAttr fill) {
  const Value valid = IsValid(sizes, dims);
  return valid ? Map(kSelect, {valid, x, Constant(fill, ShapeOf(x))}) : x;
}

Value PaddedBuilder::Compact(Value x, Sizes sizes, Ints dims) {
  for (const int64_t dim : dims) {
    if (!symbols_.HasGaps(sizes[dim])) continue;
    const Numbers factors = symbols_.FactorsOf(sizes[dim]);
    const Shape strides = DenseStrides<Shape>(symbols_.PaddedShape(factors));
    Value rest = Positions(ShapeOf(x)[dim], 0);
    Value position = Filled(rest, 0);
    for (int64_t i = std::ssize(factors) - 1; i >= 0; --i) {
      const Value digit = i > 0 ? Apply(kRem, rest, factors[i]) : rest;
      position = Map(kAdd, {position, Apply(kMul, digit, {strides[i]})});
      rest = Apply(kDiv, rest, factors[i]);
    }
    x = Take(x, dim, position);
  }
  return x;
}

Value PaddedBuilder::Spread(Value x, Sizes sizes, Ints dims) {
  for (const int64_t dim : dims) {
    if (symbols_.HasGaps(sizes[dim]))
      x = Take(x, dim, UnpaddedPositions(sizes[dim]));
  }
  return x;
}

Value PaddedBuilder::Resize(Value x, Ints shape) {
  Shape kept(shape);
  for (auto [size, present] : llvm::zip(kept, ShapeOf(x)))
    size = std::min(size, present);
  if (ShapeOf(x) != Ints(kept)) x = Slice(x, Box::Whole(kept));
  if (shape == Ints(kept)) return x;
  return UpdateSlice(Constant(NumberAttr(ElementOf(x), 0), shape), x,
                     Box::Whole(kept));
}

Value PaddedBuilder::Take(Value x, int64_t dim, Value positions) {
  Shape shape(ShapeOf(x)), dims = FirstDims(std::ssize(shape));
  shape[dim] = CountOf(positions);
  dims[dim] = -1;
  return Gather(x, Along(positions, dim, shape), dims, shape);
}

}  // namespace tarry
