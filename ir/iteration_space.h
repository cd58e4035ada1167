// How a primitive's indices run through its operands and its result.

#ifndef TARRY_IR_ITERATION_SPACE_H_
#define TARRY_IR_ITERATION_SPACE_H_

#include <cstdint>
#include <optional>

#include "ir/dialect.h"

namespace tarry {

// An einsum for one op: a matmul has the indices m, n and k, its operands are
// (m, k) and (k, n), and its result is (m, n). Restricting an index to a range
// restricts the dimensions that it runs through to the same range and changes
// nothing else, which is what sharding, layout and fusion need to know.
struct IterationSpace {
  // For a dimension that is addressed in some other way: sliced, gathered,
  // scanned, or covered by a window.
  static constexpr int64_t kOpaque = -1;

  // The extent of each index.
  Shape extents;
  // For each operand and for the result, the index of each dimension.
  llvm::SmallVector<Shape, 3> operands;
  Shape result;
  // Folds the indices that the result lacks.
  std::optional<Combiner> combiner;

  bool IsReduced(int64_t index) const {
    return !llvm::is_contained(result, index);
  }
};

// Describes any primitive with one result. A reshape has an index only for a
// dimension that passes through it unchanged.
IterationSpace IterationSpaceOf(mlir::Operation* op);

// The multiplications and additions in a dot, convolution or attention, or 0.
int64_t DotFlops(mlir::Operation* op);

// The three tensors of a convolution, whichever of them is the result.
struct ConvolutionTensors {
  mlir::Value input, filter, output;
};

ConvolutionTensors TensorsOf(ConvolutionOp op);

}  // namespace tarry

#endif  // TARRY_IR_ITERATION_SPACE_H_
