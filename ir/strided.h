// Describes a chain of reshapes, reindexes and slices as a strided view.

#ifndef TARRY_IR_STRIDED_H_
#define TARRY_IR_STRIDED_H_

#include <optional>

#include "ir/dialect.h"
#include "support/math.h"

namespace tarry {

// Neighbouring dimensions that hold the same elements before and after.
struct ReshapeGroup {
  Shape from, to;
};

// The smallest such groups, in order. Dimensions of size 1 are in no group.
// An empty reshape has none.
llvm::SmallVector<ReshapeGroup, 4> GroupsOf(ReshapeOp op);

// Whether `op` is a reshape, or a reindex that only adds and drops dimensions
// of size 1, and so leaves every element where it is. `op` may be null.
bool KeepsOrder(mlir::Operation* op);

// The strides after reshaping a view `from` one shape `to` another, if any fit.
std::optional<Shape> ReshapedStrides(llvm::ArrayRef<int64_t> from,
                                     llvm::ArrayRef<int64_t> strides,
                                     llvm::ArrayRef<int64_t> to);

// Whether the routine `matmul` accepts the last two dimensions as a matrix.
// Sets the strides of dimensions of size 1 to what libraries expect.
bool MakeMatrix(llvm::ArrayRef<int64_t> sizes, Shape& strides);

// A value as strides, in elements, into the row-major `base`.
struct StridedView {
  mlir::Value base;
  Shape sizes, strides;
  int64_t offset = 0;

  static StridedView Dense(mlir::Value value) {
    return {value, Shape(ShapeOf(value)), DenseStrides<Shape>(ShapeOf(value))};
  }
};

// How the routine of `call` sees each operand, and then each result.
llvm::SmallVector<StridedView> ViewsOf(CallOp call);
void SetViews(CallOp call, llvm::ArrayRef<StridedView> views);

// Looks through the longest chain of reshapes and reindexes that ends in
// `value` and leaves a batch of matrices as the routine `matmul` takes them.
// The chain may be empty, and then `base` is `value`.
StridedView MatrixView(mlir::Value value);

// Like `MatrixView`, for any view that `suits` accepts, and through slices too.
StridedView SlicedView(mlir::Value value,
                       llvm::function_ref<bool(StridedView&)> suits);

}  // namespace tarry

#endif  // TARRY_IR_STRIDED_H_
