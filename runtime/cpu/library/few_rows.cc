#include "runtime/cpu/library/few_rows.h"

#include <algorithm>

#include "runtime/cpu/library/vectors.h"
#include "support/math.h"

namespace tarry::runtime::cpu {
namespace {

// How far ahead a long run of memory is prefetched. More is slower.
constexpr int64_t kLookaheadBytes = 384;

//===----------------------------------------------------------------------===//
// A column-major matrix: each element of the result is a dot product.
//===----------------------------------------------------------------------===//

constexpr int kDotColumns = 4;
// This much of each column stays in L1 while all the rows pass by.
constexpr int64_t kDotDepth = 1024;

template <typename V>
[[gnu::always_inline]] inline Vector<4> SumEach(const V (&x)[kDotColumns]) {
  if constexpr (sizeof(V) > sizeof(Vector<8>)) {
    const Vector<8> folded[] = {x[0].lo + x[0].hi, x[1].lo + x[1].hi,
                                x[2].lo + x[2].hi, x[3].lo + x[3].hi};
    return SumEach(folded);
  } else {
    const auto add_pairs = [] [[gnu::always_inline]] (V a, V b) {
      return __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
             __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
    };
    const V sums = add_pairs(add_pairs(x[0], x[1]), add_pairs(x[2], x[3]));
    return sums.lo + sums.hi;
  }
}

// Up to `kRows` rows times up to `kDotColumns` columns. The columns of `result`
// may be far apart. Each step prefetches from beyond each column's start: first
// `ahead` bytes, and then `pace` more each time.
template <int kLanes, int kRows, typename T>
[[gnu::always_inline]] inline void Dots(const Floats lhs, const Strided<T> rhs,
                                        const Floats result, bool adds,
                                        int64_t ahead, int64_t pace) {
  if constexpr (kRows > 1) {
    if (lhs.rows < kRows)
      return Dots<kLanes, kRows - 1>(lhs, rhs, result, adds, ahead, pace);
  }
  const T* columns[kDotColumns];
#pragma unroll
  for (int j = 0; j < kDotColumns; ++j)
    columns[j] = &rhs.at(0, std::min<int64_t>(j, rhs.columns - 1));

  Vector<kLanes> sums[kRows][kDotColumns] = {};
  const auto step = [&] [[gnu::always_inline]] (int64_t k, int64_t count) {
    Vector<kLanes> x[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      x[i] = LoadFirst<kLanes>(lhs.data + i * lhs.row_stride + k, count);
#pragma unroll
    for (int j = 0; j < kDotColumns; ++j) {
      const Vector<kLanes> y = LoadFirst<kLanes>(columns[j] + k, count);
#pragma unroll
      for (int i = 0; i < kRows; ++i) sums[i][j] += x[i] * y;
    }
  };
  int64_t k = 0;
  for (; k + 16 <= lhs.columns; k += 16, ahead += pace) {
#pragma unroll
    for (const T* column : columns)
      __builtin_prefetch(reinterpret_cast<const char*>(column) + ahead, 0, 2);
#pragma unroll
    for (int half = 0; half < 16; half += kLanes) step(k + half, kLanes);
  }
#pragma nounroll
  for (; k < lhs.columns; k += kLanes) step(k, lhs.columns - k);

#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const Vector<4> totals = SumEach(sums[i]);
#pragma unroll
    for (int j = 0; j < kDotColumns; ++j) {
      if (j < result.columns)
        result.at(i, j) = adds ? result.at(i, j) + totals[j] : totals[j];
    }
  }
}

template <int kLanes, typename T>
[[gnu::always_inline]] inline void MultiplyByDots(const Floats lhs,
                                                  const Strided<T> rhs,
                                                  const Floats result,
                                                  bool adds) {
  // The sums fill 12 of 16 registers, or 24 of 32.
  constexpr int kRows = kLanes * 3 / 8;
  constexpr int64_t kBytes = sizeof(T);
  // The groups of rows share the prefetching, to keep the memory busy.
  const int64_t groups = CeilDiv(lhs.rows, kRows);
  const int64_t pace = CeilDiv(16 * kBytes, groups);
  const int64_t slab =
      RoundUp(CeilDiv(rhs.rows, CeilDiv(rhs.rows, kDotDepth)), 16);
  // Memory is fastest in long runs. So the columns that are multiplied together
  // are a quarter of the matrix apart, and each is followed by its neighbour.
  const int64_t apart = CeilDiv(rhs.columns, kDotColumns);
  int64_t lookahead = rhs.column_stride * kBytes;
  if (groups == 1 && rhs.column_stride == rhs.rows) lookahead = kLookaheadBytes;
  for (int64_t j = 0, count = kDotColumns; j < apart; ++j) {
    while (j + (count - 1) * apart >= rhs.columns) --count;
    const Strided<T> columns = {&rhs.at(0, j), rhs.rows, count, 1,
                                apart * rhs.column_stride};
    const Floats sums = {result.data + j, result.rows, count, result.row_stride,
                         apart};
    for (int64_t k = 0; k < rhs.rows; k += slab) {
      const int64_t end = std::min(k + slab, rhs.rows);
      for (int64_t i = 0, ahead = lookahead; i < lhs.rows;
           i += kRows, ahead += (end - k) / 16 * pace) {
        const int64_t bottom = std::min(i + kRows, lhs.rows);
        Dots<kLanes, kRows>(lhs.Rows(i, bottom).Columns(k, end),
                            columns.Rows(k, end), sums.Rows(i, bottom),
                            adds || k > 0, ahead, pace);
      }
    }
  }
}

//===----------------------------------------------------------------------===//
// A row-major matrix: each row of the result is a weighted sum of its rows.
//===----------------------------------------------------------------------===//

// Adds `kTerms` rows of `rhs`, which are `apart` rows apart.
template <int kLanes, int kTerms, typename T>
[[gnu::always_inline]] inline void AddRows(const Floats lhs,
                                           const Strided<T> rhs,
                                           const Floats result, bool adds,
                                           int64_t apart) {
  const int64_t ahead = rhs.row_stride == rhs.columns
                            ? kLookaheadBytes / int64_t{sizeof(T)}
                            : rhs.row_stride;
  const auto step = [&] [[gnu::always_inline]] (int64_t j, int64_t count) {
    Vector<kLanes> y[kTerms];
#pragma unroll
    for (int k = 0; k < kTerms; ++k) {
      const T* from = rhs.data + k * apart * rhs.row_stride + j;
      y[k] = LoadFirst<kLanes>(from, count);
      __builtin_prefetch(from + ahead, 0, 2);
    }
#pragma nounroll
    for (int64_t i = 0; i < lhs.rows; ++i) {
      const float* x = lhs.data + i * lhs.row_stride;
      float* place = result.data + i * result.row_stride + j;
      Vector<kLanes> sum = {};
#pragma unroll
      for (int k = 0; k < kTerms; ++k) sum += x[k * apart] * y[k];
      if (adds) sum += LoadFirst<kLanes>(place, count);
      StoreFirst(sum, place, count);
    }
  };
  int64_t j = 0;
  for (; j + kLanes <= rhs.columns; j += kLanes) step(j, kLanes);
  if (j < rhs.columns) step(j, rhs.columns - j);
}

template <int kLanes, typename T>
[[gnu::always_inline]] inline void MultiplyByRows(const Floats lhs,
                                                  const Strided<T> rhs,
                                                  const Floats result,
                                                  bool adds) {
  constexpr int kTerms = 8;
  const int64_t depth = rhs.rows;
  // As above, each of the rows is followed by its neighbour.
  const int64_t apart = depth / kTerms;
  for (int64_t k = 0; k < apart; ++k) {
    AddRows<kLanes, kTerms>(lhs.Columns(k, depth), rhs.Rows(k, depth), result,
                            adds || k > 0, apart);
  }
  for (int64_t k = apart * kTerms; k < depth; ++k) {
    AddRows<kLanes, 1>(lhs.Columns(k, depth), rhs.Rows(k, depth), result,
                       adds || k > 0, 0);
  }
}

}  // namespace

bool HasFewRows(int64_t rows, int64_t depth, bool is_rhs_column_major) {
  // Adding up a dot product's lanes pays only if it is long.
  return is_rhs_column_major ? rows <= std::clamp<int64_t>(depth / 16, 4, 32)
                             : rows <= 8;
}

template <typename T>
void MultiplyFewRows(const Floats& lhs, const Strided<T>& rhs,
                     const Floats& result, bool adds) {
  if (rhs.row_stride == 1) {
    return WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
      MultiplyByDots<kLanes>(lhs, rhs, result, adds);
    });
  }
  WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
    MultiplyByRows<kLanes>(lhs, rhs, result, adds);
  });
}

template void MultiplyFewRows(const Floats&, const Strided<float>&,
                              const Floats&, bool);
template void MultiplyFewRows(const Floats&, const Strided<Bfloat16>&,
                              const Floats&, bool);

}  // namespace tarry::runtime::cpu
