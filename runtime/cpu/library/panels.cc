// A strip of the left operand stays in L1 while the panels pass by from L2.

#include "runtime/cpu/library/panels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/cpu/library/vectors.h"

namespace tarry::runtime::cpu {
namespace {

constexpr int64_t kLineBytes = 64;
// The steps along the inner dimension between two rounds of prefetches.
constexpr int64_t kStepsPerRound = 32;

// A tile's sums fill 12 of 16 registers, or 24 of 32.
constexpr int TileVectors(int64_t lanes) { return static_cast<int>(lanes / 4); }

// Spreads the prefetches of some memory evenly over a number of rounds.
class Prefetcher {
 public:
  Prefetcher(const Upcoming& memory, int64_t rounds) {
    if (memory.runs * memory.run_bytes == 0) return;
    // More at once would hold up the loads of the operands.
    constexpr int64_t kMostPerRound = 16;
    run_lines_ = CeilDiv(memory.run_bytes, kLineBytes);
    gap_ = memory.stride_bytes - run_lines_ * kLineBytes;
    left_ = CeilDiv(memory.runs * run_lines_, memory.shares);
    const int64_t first = memory.share * left_;
    next_ = static_cast<const char*>(memory.data) + first * kLineBytes +
            first / run_lines_ * gap_;
    left_in_run_ = run_lines_ - first % run_lines_;
    per_round_ = std::min(CeilDiv(left_, rounds), kMostPerRound);
  }

  [[gnu::always_inline]] void Advance() {
    if (left_ <= 0) return;
    left_ -= per_round_;
#pragma nounroll
    for (int64_t i = 0; i < per_round_; ++i) {
      __builtin_prefetch(next_, 0, 2);
      next_ += kLineBytes;
      if (--left_in_run_ > 0) continue;
      left_in_run_ = run_lines_;
      next_ += gap_;
    }
  }

 private:
  const char* next_ = nullptr;
  int64_t left_ = 0, left_in_run_ = 0;  // In cache lines, as are the next two.
  int64_t run_lines_ = 0, per_round_ = 0;
  int64_t gap_ = 0;  // The bytes from the end of a run to the next.
};

// At most `kTileRows` rows of a block.
struct Strip {
  Floats lhs;
  Panels rhs;
  Floats result;
  bool adds;
  Epilogue epilogue;  // Its activation is a clamp, if it has one.
  std::array<Prefetcher, 2> prefetchers;
};

// Computes the tile that starts at column `first`, in as few vectors as it can.
template <int kLanes, int kRows, int kVectors>
[[gnu::always_inline]] inline void MultiplyTile(Strip& strip, int64_t first) {
  const int64_t columns = strip.result.columns - first;
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes)
      return MultiplyTile<kLanes, kRows, kVectors - 1>(strip, first);
  }
  const Epilogue& epilogue = strip.epilogue;
  float* const result = strip.result.data + first;
  const int64_t result_stride = strip.result.row_stride;
  const auto prefetch = [] [[gnu::always_inline]] (const float* tile,
                                                   int64_t stride) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kVectors * kLanes; j += kPanelColumns)
        __builtin_prefetch(tile + i * stride + j);
    }
  };
  prefetch(result, result_stride);
  if (epilogue.addend)
    prefetch(epilogue.addend + first, epilogue.addend_stride);

  const Floats lhs = strip.lhs;
  const Panels rhs = strip.rhs;
  // Two pointers and one stride reach six rows by x86's address modes alone.
  const float *upper = lhs.data, *lower = upper + 3 * lhs.row_stride;
  const float* row = rhs.data + first / kPanelColumns * rhs.panel_stride;
  const int64_t vector_stride =
      kLanes < kPanelColumns ? kLanes : rhs.panel_stride;
  Vector<kLanes> sums[kRows][kVectors] = {};
  for (int64_t left = lhs.columns; left > 0; left -= kStepsPerRound) {
    for (Prefetcher& prefetcher : strip.prefetchers) prefetcher.Advance();
#pragma nounroll
    for (int64_t k = std::min(left, kStepsPerRound); k > 0; --k) {
      Vector<kLanes> y[kVectors];
#pragma unroll
      for (int j = 0; j < kVectors; ++j)
        y[j] = Load<kLanes>(row + j * vector_stride);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const float x = (i < 3 ? upper : lower)[i % 3 * lhs.row_stride];
#pragma unroll
        for (int j = 0; j < kVectors; ++j) sums[i][j] += x * y[j];
      }
      upper += lhs.column_stride;
      lower += lhs.column_stride;
      row += rhs.row_stride;
      // Keeps the compiler from deriving a pointer of its own for each row.
      asm("" : "+r"(upper), "+r"(lower), "+r"(row));
    }
  }

  const auto finish = [&] [[gnu::always_inline]] (int64_t width) {
    const auto each = [&] [[gnu::always_inline]] (const auto& visit) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int j = 0; j < kVectors; ++j) {
          visit(sums[i][j], i, j * kLanes,
                j + 1 < kVectors ? kLanes : width - j * kLanes);
        }
      }
    };
    const auto add = [&] [[gnu::always_inline]] (const float* term,
                                                 int64_t stride) {
      each([&] [[gnu::always_inline]] (auto& sum, int i, int j, int64_t count) {
        sum += LoadFirst<kLanes>(term + i * stride + j, count);
      });
    };
    if (strip.adds) add(result, result_stride);
    if (epilogue.bias) add(epilogue.bias + first, 0);
    if (epilogue.addend) add(epilogue.addend + first, epilogue.addend_stride);
    if (epilogue.activation.kind == Activation::kClamp) {
      const auto [low, high] = epilogue.activation.arguments;
      each([&] [[gnu::always_inline]] (auto& sum, int, int, int64_t) {
        sum = Clamp(sum, low, high);
      });
    }
    each([&] [[gnu::always_inline]] (auto& sum, int i, int j, int64_t count) {
      StoreFirst(sum, result + i * result_stride + j, count);
    });
  };
  if (columns < kVectors * kLanes) return finish(columns);
  finish(kVectors * kLanes);
}

template <int kRows>
void MultiplyStrip(Strip& strip) {
  WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
    constexpr int kVectors = TileVectors(kLanes);
    for (int64_t j = 0; j < strip.result.columns; j += kVectors * kLanes)
      MultiplyTile<kLanes, kRows, kVectors>(strip, j);
  });
}

// Packs eight columns of a column-major matrix, or zeros for those it lacks.
template <typename T>
[[gnu::always_inline]] inline void PackHalfPanel(const Strided<T> x,
                                                 int64_t first, float* to) {
  using V = Vector<8>;
  const T* columns[8];
  Vector<8, int32_t> exists;
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    columns[j] = &x.at(0, std::min(first + j, x.columns - 1));
    exists[j] = first + j < x.columns ? -1 : 0;
  }
  // Transposes two squares of four by four, one in each half of a vector.
  const auto pack = [&] [[gnu::always_inline]] (int64_t top, int64_t count) {
    V in[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      in[j] = __builtin_shufflevector(LoadFirst<4>(columns[j] + top, count),
                                      LoadFirst<4>(columns[j + 4] + top, count),
                                      0, 1, 2, 3, 4, 5, 6, 7);
    }
    V pairs[2][2];
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const V a = in[2 * j], b = in[2 * j + 1];
      pairs[0][j] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
      pairs[1][j] = __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const V a = pairs[i / 2][0], b = pairs[i / 2][1];
      const V row =
          i % 2 == 0
              ? __builtin_shufflevector(a, b, 0, 1, 8, 9, 4, 5, 12, 13)
              : __builtin_shufflevector(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
      if (i < count) Store(exists ? row : V(0), to + (top + i) * kPanelColumns);
    }
  };
  int64_t top = 0;
  for (; top + 4 <= x.rows; top += 4) pack(top, 4);
  if (top < x.rows) pack(top, x.rows - top);
}

// A few rows at once, so that neither side strides through the cache.
template <typename T>
[[gnu::always_inline]] inline void PackRows(const Strided<T> x, float* to) {
  constexpr int64_t kRows = 8;
  for (int64_t top = 0; top < x.rows; top += kRows) {
    const int64_t bottom = std::min(top + kRows, x.rows);
    for (int64_t j = 0; j < x.columns; j += kPanelColumns) {
      for (int64_t i = top; i < bottom; ++i) {
        Store(LoadFirst<kPanelColumns>(x.data + i * x.row_stride + j,
                                       x.columns - j),
              to + j * x.rows + i * kPanelColumns);
      }
    }
  }
}

}  // namespace

int64_t TileColumns() { return TileVectors(ActiveLanes()) * ActiveLanes(); }

template <typename T>
Panels Pack(const Strided<T>& matrix, float* to) {
  WithVectors([&]<int> [[gnu::always_inline]] () {
    if (matrix.column_stride == 1) return PackRows(matrix, to);
    for (int64_t j = 0; j < matrix.columns; j += kPanelColumns) {
      for (const int64_t half : {0, 8})
        PackHalfPanel(matrix, j + half, to + j * matrix.rows + half);
    }
  });
  return Panels::Dense(to, matrix.rows, matrix.columns);
}

template Panels Pack(const Strided<float>&, float*);
template Panels Pack(const Strided<Bfloat16>&, float*);

void MultiplyPanels(const Floats& lhs, const Panels& rhs, const Floats& result,
                    const BlockOptions& options) {
  static constexpr std::array kByRows = {MultiplyStrip<1>, MultiplyStrip<2>,
                                         MultiplyStrip<3>, MultiplyStrip<4>,
                                         MultiplyStrip<5>, MultiplyStrip<6>};
  // A long activation waits for this many elements, which are still in L1.
  constexpr int64_t kEpilogueElements = 768;
  if (result.rows == 0) return;
  const int64_t strips = CeilDiv(result.rows, kTileRows);
  const int64_t rounds =
      std::max<int64_t>(strips * CeilDiv(result.columns, TileColumns()) *
                            CeilDiv(lhs.columns, kStepsPerRound),
                        1);
  Epilogue in_registers = options.epilogue, afterwards;
  if (!in_registers.clamps())
    std::swap(in_registers.activation, afterwards.activation);
  Strip strip = {.rhs = rhs,
                 .adds = options.adds,
                 .prefetchers = {Prefetcher(options.upcoming, rounds),
                                 Prefetcher(options.upcoming_lhs, rounds)}};
  // The strips are about equally tall, since a tile of few rows is slow.
  const int64_t rows = result.rows / strips, taller = result.rows % strips;
  for (int64_t i = 0, top = 0, finished = 0; i < strips; ++i) {
    const int64_t bottom = top + rows + (i < taller ? 1 : 0);
    strip.lhs = lhs.Rows(top, bottom);
    strip.result = result.Rows(top, bottom);
    strip.epilogue = in_registers.At(top, 0);
    kByRows[bottom - top - 1](strip);
    top = bottom;
    if (!afterwards.empty() &&
        (bottom == result.rows ||
         (bottom - finished) * result.columns >= kEpilogueElements)) {
      afterwards.Apply(result.Rows(finished, bottom));
      finished = bottom;
    }
  }
}

}  // namespace tarry::runtime::cpu
