// Builds the ops that find their way around the padding of tensors.

#ifndef TARRY_PASSES_BOUNDS_PADDED_BUILDER_H_
#define TARRY_PASSES_BOUNDS_PADDED_BUILDER_H_

#include <cstdint>

#include "ir/graph_builder.h"
#include "passes/bounds/symbols.h"

namespace tarry {

// A dimension is *compact* if its valid elements come first. Only one whose
// size `HasGaps` is ever otherwise.
class PaddedBuilder : public GraphBuilder {
 public:
  using Sizes = llvm::ArrayRef<Number>;

  // The symbols' values are the last arguments of `block`.
  PaddedBuilder(const Symbols& symbols, mlir::Block& block,
                mlir::MLIRContext* context)
      : GraphBuilder(context), symbols_(symbols), block_(block) {}

  // The value that `number` has in this run, in each element.
  mlir::Value Splat(Number number, Ints shape = {});
  // A 0-d `value` in each element.
  mlir::Value Splat(mlir::Value value, Ints shape) {
    return Reindex(value, {}, shape);
  }
  // Repeats a `vector` so that it runs along `dim`.
  mlir::Value Along(mlir::Value vector, int64_t dim, Ints shape) {
    return Reindex(vector, dim, shape);
  }
  // Applies `function` to each element of `x` and `number`.
  mlir::Value Apply(ScalarFunction function, mlir::Value x, Number number) {
    return Map(function, {x, Splat(number, ShapeOf(x))});
  }

  // For each element of a padded dimension, its position without the padding.
  mlir::Value UnpaddedPositions(Number size);
  // Whether an element lies outside the padding of all of `dims`. Null if none
  // of them has any.
  mlir::Value IsValid(Sizes sizes, Ints dims);
  // `x` with `fill` in the padding of `dims`.
  mlir::Value Masked(mlir::Value x, Sizes sizes, Ints dims,
                     mlir::TypedAttr fill);

  // Closes the gaps along `dims`, and opens them again.
  mlir::Value Compact(mlir::Value x, Sizes sizes, Ints dims);
  mlir::Value Spread(mlir::Value x, Sizes sizes, Ints dims);

  // Cuts the ends off compact dimensions, or extends them with zeros.
  mlir::Value Resize(mlir::Value x, Ints shape);
  // The slices of `x` along `dim` that a vector of `positions` names.
  mlir::Value Take(mlir::Value x, int64_t dim, mlir::Value positions);

 private:
  const Symbols& symbols_;
  mlir::Block& block_;
};

}  // namespace tarry

#endif  // TARRY_PASSES_BOUNDS_PADDED_BUILDER_H_
