// One element of a value in a fusion, as an expression of its position.

#ifndef TARRY_CODEGEN_KERNEL_LOWER_EVALUATOR_H_
#define TARRY_CODEGEN_KERNEL_LOWER_EVALUATOR_H_

#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "codegen/kernel/ir/expressions.h"
#include "codegen/kernel/lower/axes.h"
#include "ir/box.h"

namespace tarry {

// An index for each dimension.
using Point = absl::InlinedVector<ExprId, 6>;

class Evaluator {
 public:
  Evaluator(Expressions& expressions, Axes& axes)
      : e_(expressions), axes_(axes) {}

  // `at` may be out of bounds, as in the unselected pieces of a concatenation.
  // The result is then garbage, but no load leaves its buffer. The fusion's
  // argument `i` is read from buffer `i`.
  ExprId Evaluate(mlir::Value value, const Point& at);

  ExprId Linearize(const Point& at, llvm::ArrayRef<int64_t> shape);
  Point Delinearize(ExprId position, llvm::ArrayRef<int64_t> shape);

  // Merges the point of the `reduced` dimensions with that of the others.
  static Point Interleave(const Point& kept, const Point& inner,
                          llvm::ArrayRef<int64_t> reduced);

  // Converts the point `at` of `box` to a point of the tensor of `shape` that
  // the box is part of.
  Point Sliced(const Box& box, llvm::ArrayRef<int64_t> shape, const Point& at);

  // The point of the input that a gather or scatter addresses with `at`.
  template <typename Op>
  Point Indexed(Op op, const Point& at) {
    Point point;
    auto index = op.getIndices().begin();
    for (auto [dim, size] : llvm::zip(op.getDims(), ShapeOf(op.getInput()))) {
      point.push_back(dim >= 0 ? at[dim]
                               : e_.Clamp(Evaluate(*index++, at), size));
    }
    return point;
  }

 private:
  // The first position of `span`, in a dimension of `size`.
  ExprId Start(const Span& span, int64_t size);

  ExprId Compute(mlir::Operation* op, const Point& at);
  ExprId Load(mlir::BlockArgument argument, const Point& at);
  ExprId Reshape(ReshapeOp op, const Point& at);
  ExprId Update(UpdateSliceOp op, const Point& at);
  ExprId Concatenate(ConcatenateOp op, const Point& at);
  ExprId Reduce(ReduceOp op, const Point& at);

  Expressions& e_;
  Axes& axes_;
  absl::flat_hash_map<std::pair<void*, Point>, ExprId> known_;
};

// The sizes of the dimensions outside `dims`, and of those in it.
std::pair<Shape, Shape> Partition(llvm::ArrayRef<int64_t> shape,
                                  llvm::ArrayRef<int64_t> dims);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_LOWER_EVALUATOR_H_
