// A matrix of floats in the host's memory.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_FLOATS_H_
#define TARRY_RUNTIME_CPU_LIBRARY_FLOATS_H_

#include <cstddef>
#include <cstdint>

#include "runtime/device/contractions.h"

namespace tarry::runtime::cpu {

// The upper half of a float's bits.
enum class Bfloat16 : uint16_t {};

// Unless its user says otherwise, one of the strides is 1.
template <typename T>
struct Strided {
  T* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride = 1;

  // Matrix number `index` of the batch at `base`.
  static Strided Of(const Matrix& batch, std::byte* base, int64_t index) {
    return {reinterpret_cast<T*>(base) + index * batch.batch_stride, batch.rows,
            batch.columns, batch.transposed ? 1 : batch.leading,
            batch.transposed ? batch.leading : 1};
  }

  T& at(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  Strided Transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
  Strided Rows(int64_t begin, int64_t end) const {
    return {data + begin * row_stride, end - begin, columns, row_stride,
            column_stride};
  }
  Strided Columns(int64_t begin, int64_t end) const {
    return Transposed().Rows(begin, end).Transposed();
  }
};

using Floats = Strided<float>;

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_FLOATS_H_
