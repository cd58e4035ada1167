// Matmuls in f32, by oneDNN's sgemm. It is about as fast as the primitive, and
// generates no code for each new size.

#ifndef TARRY_RUNTIME_CPU_SGEMM_H_
#define TARRY_RUNTIME_CPU_SGEMM_H_

#include <cstdint>

#include "absl/status/status.h"
#include "runtime/cpu/onednn.h"
#include "runtime/device.h"
#include "runtime/matrix.h"

namespace tarry::runtime::cpu {

// A matrix in memory. One of the strides is 1.
struct Floats {
  float* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride = 1;

  Floats Transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
  Floats Rows(int64_t begin, int64_t end) const {
    return {data + begin * row_stride, end - begin, columns, row_stride,
            column_stride};
  }
  Floats Columns(int64_t begin, int64_t end) const {
    return Transposed().Rows(begin, end).Transposed();
  }
};

// `result`, which is row-major, becomes `keep` times itself plus `scale` times
// the product.
absl::Status Sgemm(const Floats& lhs, const Floats& rhs, const Floats& result,
                   float scale = 1, float keep = 0,
                   OneDnn::threadpool_iface& pool = OneThread());

Routine PrepareSgemm(OneDnn& onednn, const Matrix& lhs, const Matrix& rhs,
                     const Matrix& result);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_SGEMM_H_
