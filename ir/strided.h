// Values that are only another way to walk through a stored one.

#ifndef TARRY_IR_STRIDED_H_
#define TARRY_IR_STRIDED_H_

#include <optional>

#include "ir/dialect.h"

namespace tarry {

// The strides of a dense row-major tensor.
Shape DenseStrides(llvm::ArrayRef<int64_t> sizes);

// The strides that walk `to` in the order that `strides` walk `from`, if any.
std::optional<Shape> ReshapedStrides(llvm::ArrayRef<int64_t> from,
                                     llvm::ArrayRef<int64_t> strides,
                                     llvm::ArrayRef<int64_t> to);

// Whether the last two dimensions are a matrix as `proto::Matmul` describes it,
// once those of size 1 have been given the strides that libraries expect.
bool MakeMatrix(llvm::ArrayRef<int64_t> sizes, Shape& strides);

// A value as strides, in elements, into the row-major `base`.
struct StridedView {
  mlir::Value base;
  Shape strides;
  int64_t offset = 0;
};

// Looks through the longest chain of reshapes and reindexes that ends in
// `value` and leaves a batch of matrices as `proto::Matmul` describes them. The
// chain may be empty, and then `base` is `value`.
StridedView MatrixView(mlir::Value value);

// The same for any view that `suits`, and through slices too.
StridedView SlicedView(mlir::Value value,
                       llvm::function_ref<bool(StridedView&)> suits);

}  // namespace tarry

#endif  // TARRY_IR_STRIDED_H_
