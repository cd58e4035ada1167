// The product of two blocks that fit in the cache, on one thread. Matmuls,
// convolutions and attention are loops around it.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_PANELS_H_
#define TARRY_RUNTIME_CPU_LIBRARY_PANELS_H_

#include <cstdint>

#include "runtime/cpu/library/epilogue.h"
#include "runtime/cpu/library/floats.h"
#include "support/math.h"
#include "support/routines.h"

namespace tarry::runtime::cpu {

// A tile of the result, which stays in registers, has at most this many rows.
inline constexpr int64_t kTileRows = 6;
// Its columns: one panel with AVX2, and four with AVX-512.
int64_t TileColumns();
// A slab of the inner dimension this deep leaves a tile's rows in L1, and keeps
// the rounding error of each sum small.
inline constexpr int64_t kSlabDepth = 384;

// A matrix as panels of `kPanelColumns` columns, each row-major. All columns of
// the last panel can be read.
struct Panels {
  // As `Pack` and the routine `kPackedMatmul` lay them out.
  static Panels Dense(const float* data, int64_t rows, int64_t columns) {
    return {data, rows, columns, rows * kPanelColumns};
  }
  static int64_t DenseSize(int64_t rows, int64_t columns) {
    return rows * RoundUp(columns, kPanelColumns);
  }

  Panels Rows(int64_t begin, int64_t end) const {
    return {data + begin * row_stride, end - begin, columns, panel_stride,
            row_stride};
  }
  // `begin` is the first column of a panel.
  Panels Columns(int64_t begin, int64_t end) const {
    return {data + begin / kPanelColumns * panel_stride, rows, end - begin,
            panel_stride, row_stride};
  }

  const float* data = nullptr;
  int64_t rows = 0, columns = 0;
  int64_t panel_stride = 0, row_stride = kPanelColumns;
};

// `to` has room for `Panels::DenseSize` floats. `T` is float or `Bfloat16`.
template <typename T>
Panels Pack(const Strided<T>& matrix, float* to);

// Memory that will be read next: runs of bytes at equal distances.
struct Upcoming {
  static Upcoming Of(const Panels& dense) {
    constexpr int64_t kBytes = sizeof(float);
    return {dense.data, CeilDiv(dense.columns, kPanelColumns),
            dense.rows * kPanelColumns * kBytes, dense.panel_stride * kBytes};
  }
  template <typename T>
  static Upcoming Of(const Strided<T>& matrix) {
    constexpr int64_t kBytes = sizeof(T);
    const Strided<T> x =
        matrix.column_stride == 1 ? matrix : matrix.Transposed();
    return {x.data, x.rows, x.columns * kBytes, x.row_stride * kBytes};
  }

  // One of `count` equal shares.
  Upcoming Share(int64_t index, int64_t count) const {
    return {data, runs, run_bytes, stride_bytes, index, count};
  }

  const void* data = nullptr;
  int64_t runs = 0, run_bytes = 0, stride_bytes = 0;
  int64_t share = 0, shares = 1;
};

struct BlockOptions {
  bool adds = false;  // Whether the product is added to the result.
  Epilogue epilogue;
  // These are prefetched, a little at a time.
  Upcoming upcoming, upcoming_lhs;
};

// `result` is row-major. `lhs` is read in place, in either order.
void MultiplyPanels(const Floats& lhs, const Panels& rhs, const Floats& result,
                    const BlockOptions& options = {});

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_PANELS_H_
