// A matmul's operand in the terms of BLAS.

#ifndef TARRY_RUNTIME_MATRIX_H_
#define TARRY_RUNTIME_MATRIX_H_

#include <cstdint>

#include "runtime/executable.pb.h"

namespace tarry::runtime {

struct Matrix {
  // The stride of a dimension of size 1 means nothing, and is not trusted.
  explicit Matrix(const proto::Operand& operand)
      : batch(operand.sizes(0)),
        rows(operand.sizes(1)),
        columns(operand.sizes(2)),
        batch_stride(batch == 1 ? 0 : operand.strides(0)),
        transposed(columns > 1 && operand.strides(2) != 1) {
    if (transposed) {
      leading = operand.strides(2);
    } else {
      leading = rows == 1 ? columns : operand.strides(1);
    }
  }

  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t batch_stride;
  bool transposed;  // Column-major.
  int64_t leading;  // The stride that is not 1.
};

inline proto::DType ResultType(const proto::Matmul& call) {
  return call.wide_result() ? proto::F32 : call.dtype();
}

// Row-major, and a batch of one.
inline proto::Operand DenseMatrix(int64_t rows, int64_t columns) {
  proto::Operand operand;
  for (int64_t size : {int64_t{1}, rows, columns}) operand.add_sizes(size);
  for (int64_t stride : {rows * columns, columns, int64_t{1}}) {
    operand.add_strides(stride);
  }
  return operand;
}

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_MATRIX_H_
