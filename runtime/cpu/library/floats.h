// An f32 matrix in the host's memory.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_FLOATS_H_
#define TARRY_RUNTIME_CPU_LIBRARY_FLOATS_H_

#include <cstddef>
#include <cstdint>

#include "runtime/device/contractions.h"

namespace tarry::runtime::cpu {

// One of the strides is 1.
struct Floats {
  float* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride = 1;

  // Matrix number `index` of the batch at `base`.
  static Floats Of(const Matrix& batch, std::byte* base, int64_t index) {
    return {reinterpret_cast<float*>(base) + index * batch.batch_stride,
            batch.rows, batch.columns, batch.transposed ? 1 : batch.leading,
            batch.transposed ? batch.leading : 1};
  }

  float& at(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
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

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_FLOATS_H_
