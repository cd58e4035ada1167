// The inner dimension is processed a slab at a time. Within a slab, a thread
// packs a block of the right operand into panels, which stay in its L2 cache
// while strips of the left operand pass through L1.

#include "runtime/cpu/library/packed_matmul.h"

#include <immintrin.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/cpu/library/floats.h"
#include "runtime/cpu/library/onednn.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

constexpr int64_t kLanes = 8;
// A strip times a panel fills twelve of the sixteen registers.
constexpr int64_t kStrip = 6, kPanel = 2 * kLanes;
constexpr int64_t kSlab = 256;
constexpr int64_t kTaskRows = 8 * kStrip;
constexpr int64_t kNarrowestBlock = 64, kWidestBlock = 256;

#pragma clang attribute push([[gnu::target("avx2,fma")]], apply_to = function)

void TransposeSquare(const float* from, int64_t from_stride, float* to,
                     int64_t to_stride) {
  for (int half = 0; half < kLanes; half += 4) {
    __m256 x[4];
    for (int i = 0; i < 4; ++i) {
      const float* low = from + i * from_stride + half;
      x[i] = _mm256_loadu2_m128(low + 4 * from_stride, low);
    }
    const __m256 a = _mm256_unpacklo_ps(x[0], x[1]);
    const __m256 b = _mm256_unpacklo_ps(x[2], x[3]);
    const __m256 c = _mm256_unpackhi_ps(x[0], x[1]);
    const __m256 d = _mm256_unpackhi_ps(x[2], x[3]);
    float* row = to + half * to_stride;
    _mm256_storeu_ps(row, _mm256_shuffle_ps(a, b, 0x44));
    _mm256_storeu_ps(row + to_stride, _mm256_shuffle_ps(a, b, 0xee));
    _mm256_storeu_ps(row + 2 * to_stride, _mm256_shuffle_ps(c, d, 0x44));
    _mm256_storeu_ps(row + 3 * to_stride, _mm256_shuffle_ps(c, d, 0xee));
  }
}

// Lays `x` out as row-major matrices of `kWidth` columns each, the last padded
// with zeros.
template <int64_t kWidth>
void Pack(const Floats x, float* to) {
  const auto place = [&](int64_t row, int64_t first_column) {
    return to + first_column * x.rows + row * kWidth;
  };
  const bool by_squares = x.column_stride != 1;
  const int64_t rows = !by_squares            ? x.rows
                       : kWidth % kLanes == 0 ? x.rows / kLanes * kLanes
                                              : 0;
  const int64_t columns = x.columns / kWidth * kWidth;
  if (!by_squares) {
    // A few rows at once, so that neither side strides through the cache.
    for (int64_t first = 0; first < rows; first += kLanes) {
      for (int64_t j = 0; j < columns; j += kWidth) {
        for (int64_t i = first; i < std::min(first + kLanes, rows); ++i) {
          __builtin_memcpy(place(i, j), &x.at(i, j), kWidth * sizeof(float));
        }
      }
    }
  } else if constexpr (kWidth % kLanes == 0) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      for (int64_t i = 0; i < rows; i += kLanes) {
        TransposeSquare(&x.at(i, j), x.column_stride,
                        place(i, j - j % kWidth) + j % kWidth, kWidth);
      }
    }
  }
  for (int64_t first = 0; first < x.columns; first += kWidth) {
    for (int64_t i = first < columns ? rows : 0; i < x.rows; ++i) {
      for (int64_t j = 0; j < kWidth; ++j) {
        place(i, first)[j] = first + j < x.columns ? x.at(i, first + j) : 0;
      }
    }
  }
}

// Writes, or `adds`, the product of a strip of `kRows` rows and a panel.
template <int kRows, bool kIsPacked>
void MultiplyPanel(const Floats& strip, const float* panel, const Floats& to,
                   bool adds) {
  __m256 sums[kRows][2] = {};
  for (int i = 0; i < kRows; ++i) __builtin_prefetch(&to.at(i, 0), 1);
  const float* column = strip.data;
  const int64_t row_stride = kIsPacked ? 1 : strip.row_stride;
#pragma unroll 4
  for (int64_t k = strip.columns; k > 0; --k) {
    const __m256 low = _mm256_loadu_ps(panel);
    const __m256 high = _mm256_loadu_ps(panel + kLanes);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const __m256 x = _mm256_set1_ps(column[i * row_stride]);
      sums[i][0] = _mm256_fmadd_ps(x, low, sums[i][0]);
      sums[i][1] = _mm256_fmadd_ps(x, high, sums[i][1]);
    }
    panel += kPanel;
    column += kIsPacked ? kStrip : 1;
  }
  const Floats result = to;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* place = result.data + i * result.row_stride + half * kLanes;
      __m256 sum = sums[i][half];
      if (result.columns == kPanel) {
        _mm256_storeu_ps(place, adds ? sum + _mm256_loadu_ps(place) : sum);
        continue;
      }
      const __m256i mask = _mm256_cmpgt_epi32(
          _mm256_set1_epi32(static_cast<int>(result.columns - half * kLanes)),
          _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
      if (adds) sum += _mm256_maskload_ps(place, mask);
      _mm256_maskstore_ps(place, mask, sum);
    }
  }
}

#pragma clang attribute pop

template <bool kIsPacked>
constexpr std::array kPanelProducts = {
    MultiplyPanel<1, kIsPacked>, MultiplyPanel<2, kIsPacked>,
    MultiplyPanel<3, kIsPacked>, MultiplyPanel<4, kIsPacked>,
    MultiplyPanel<5, kIsPacked>, MultiplyPanel<6, kIsPacked>};

// `spare` has room for `lhs`, which is packed if its columns lie far apart.
void MultiplyBlock(const Floats& lhs, const float* panels, const Floats& result,
                   bool adds, float* spare) {
  const int64_t depth = lhs.columns;
  const bool packs = lhs.column_stride != 1;
  if (packs) Pack<kStrip>(lhs.Transposed(), spare);
  for (int64_t i = 0; i < lhs.rows; i += kStrip) {
    const int64_t end = std::min(i + kStrip, lhs.rows);
    const Floats strip =
        packs ? Floats{spare + i * depth, end - i, depth, 1, kStrip}
              : lhs.Rows(i, end);
    const auto multiply =
        (packs ? kPanelProducts<true> : kPanelProducts<false>)[end - i - 1];
    for (int64_t j = 0; j < result.columns; j += kPanel) {
      const int64_t last = std::min(j + kPanel, result.columns);
      multiply(strip, panels + j * depth, result.Rows(i, end).Columns(j, last),
               adds);
    }
  }
}

class PackedMatmul {
 public:
  PackedMatmul(ThreadPool& pool, const Matrix& lhs, const Matrix& rhs,
               const Matrix& result)
      : pool_(pool),
        lhs_(lhs),
        rhs_(rhs),
        result_(result),
        slab_(EvenPart(lhs.columns, kSlab, 1)),
        row_tasks_(CeilDiv(result.rows, kTaskRows)) {
    // A block takes half of the cache, and leaves work for every thread.
    const int64_t cached =
        sysconf(_SC_LEVEL2_CACHE_SIZE) / 2 / kSlab / int64_t{sizeof(float)};
    const int64_t shared =
        result.columns / CeilDiv(2 * pool.threads(), row_tasks_);
    const int64_t widest =
        std::clamp(std::min(cached, shared), kNarrowestBlock, kWidestBlock);
    block_ = EvenPart(result.columns, widest, kPanel);
    tasks_ = row_tasks_ * CeilDiv(result.columns, block_);
    room_ = RoundUp(slab_ * (block_ + (lhs.transposed ? kTaskRows : 0)), 16);
  }

  int64_t workspace_bytes() const {
    return pool_.WorkersFor(tasks_) * room_ * int64_t{sizeof(float)};
  }

  absl::Status operator()(Pointers pointers, std::byte* workspace) const {
    for (int64_t i = 0; i < result_.batch; ++i) {
      const Floats lhs = Floats::Of(lhs_, pointers[0], i);
      const Floats rhs = Floats::Of(rhs_, pointers[1], i);
      for (int64_t k = 0; k < rhs.rows; k += slab_) {
        const int64_t end = std::min(k + slab_, rhs.rows);
        RETURN_IF_ERROR(MultiplySlab(lhs.Columns(k, end), rhs.Rows(k, end),
                                     Floats::Of(result_, pointers[2], i), k > 0,
                                     reinterpret_cast<float*>(workspace)));
      }
    }
    return absl::OkStatus();
  }

 private:
  // The size of the fewest parts of about `most` that make up `size`.
  static int64_t EvenPart(int64_t size, int64_t most, int64_t unit) {
    return RoundUp(CeilDiv(size, CeilDiv(size, most)), unit);
  }

  absl::Status MultiplySlab(const Floats& lhs, const Floats& rhs,
                            const Floats& result, bool adds,
                            float* workspace) const {
    // The first column of the block that each worker has packed.
    std::vector<int64_t> packed(pool_.WorkersFor(tasks_), -1);
    return pool_.ForEachWithWorker(tasks_, [&](int worker, int64_t task) {
      const int64_t top = task % row_tasks_ * kTaskRows;
      const int64_t bottom = std::min(top + kTaskRows, result.rows);
      const int64_t left = task / row_tasks_ * block_;
      const int64_t right = std::min(left + block_, result.columns);
      float* panels = workspace + worker * room_;
      if (std::exchange(packed[worker], left) != left) {
        Pack<kPanel>(rhs.Columns(left, right), panels);
      }
      MultiplyBlock(lhs.Rows(top, bottom), panels,
                    result.Rows(top, bottom).Columns(left, right), adds,
                    panels + slab_ * block_);
      return absl::OkStatus();
    });
  }

  ThreadPool& pool_;
  Matrix lhs_, rhs_, result_;
  int64_t slab_, row_tasks_, block_, tasks_;
  int64_t room_;  // The floats of workspace for each worker.
};

}  // namespace

bool ShouldPack(const Matrix& lhs, const Matrix& rhs, int threads) {
  // Packing pays off if each element is used this many times.
  constexpr int64_t kLeastUses = 48;
  constexpr int64_t kLeastMultiplications = 1 << 24;
  // With fewer tasks than threads, splitting the inner dimension is faster.
  const int64_t most_tasks =
      CeilDiv(lhs.rows, kTaskRows) * CeilDiv(rhs.columns, kNarrowestBlock);
  return HasIsa(dnnl_cpu_isa_avx2) && !HasIsa(dnnl_cpu_isa_avx512_core) &&
         lhs.rows >= (rhs.transposed ? 2 : 1) * kLeastUses &&
         rhs.columns >= 2 * kLeastUses && rhs.rows >= kLeastUses &&
         lhs.rows * rhs.rows * rhs.columns >= kLeastMultiplications &&
         most_tasks >= threads;
}

Thunk PreparePacked(ThreadPool& pool, const Matrix& lhs, const Matrix& rhs,
                    const Matrix& result) {
  const PackedMatmul matmul(pool, lhs, rhs, result);
  return {matmul, matmul.workspace_bytes()};
}

}  // namespace tarry::runtime::cpu
