#include "runtime/cpu/library/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "runtime/cpu/library/vectors.h"
#include "support/routines.h"

namespace tarry::runtime::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Combines the lanes in pairs, down to one.
template <typename V>
[[gnu::always_inline]] inline float Fold(V x, const auto& combine) {
  if constexpr (std::is_same_v<V, float>) {
    return x;
  } else {
    using Half = decltype(x.lo + x.hi);
    return Fold(combine(Half(x.lo), Half(x.hi)), combine);
  }
}

constexpr auto kLarger = [] [[gnu::always_inline]] (auto x, auto y) {
  return x > y ? x : y;
};
constexpr auto kSum = [] [[gnu::always_inline]] (auto x, auto y) {
  return x + y;
};

// Each lane has a word of one call of Philox, below 32 bits that do not matter.
using Calls [[gnu::vector_size(4 * kRowLanes)]] = uint64_t;
using Draws = Vector<kRowLanes, int32_t>;
using Lanes = Vector<kRowLanes>;
constexpr uint64_t kWord = 0xffffffff;

// A call has two words for a row. Four calls serve 16 keys: the first eight
// with the low halves of those words, and the rest with the high halves.
[[gnu::always_inline]] inline void WriteFactors(const Calls& first,
                                                const Calls& second,
                                                int32_t threshold, float factor,
                                                float* row) {
  const auto words = __builtin_bit_cast(Draws, (first & kWord) | second << 32);
  const Draws low = words & 0xffff, high = words >> 16 & 0xffff;
  const Draws halves[] = {
      __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19,
                              20, 21, 22, 23),
      __builtin_shufflevector(low, high, 8, 9, 10, 11, 12, 13, 14, 15, 24, 25,
                              26, 27, 28, 29, 30, 31)};
  for (const Draws& draws : halves) {
    Store(draws < threshold ? Lanes(0) : Lanes(factor), row);
    row += kRowLanes;
  }
}

[[gnu::always_inline]] inline void Draw(Dropout dropout, int64_t query,
                                        int64_t first, int64_t count,
                                        float* upper, float* lower) {
  const auto threshold =
      static_cast<int32_t>(std::ceil(dropout.rate * kDropoutDraws));
  const float factor = 1 / (1 - dropout.rate);
  const uint64_t stream = query / 16 * 8 + query % 8;
  for (int64_t i = 0; i < count; i += 2 * kRowLanes) {
    const Calls index =
        Calls{0, 1, 2, 3, 4, 5, 6, 7} + static_cast<uint64_t>(first + i) / 4;
    Calls a = index, b = index >> 32, c = Calls{} + stream, d = c >> 32;
#pragma unroll
    for (uint64_t round = 0; round < 10; ++round) {
      const Calls p = (a & kWord) * 0xD2511F53, q = (c & kWord) * 0xCD9E8D57;
      a = q >> 32 ^ b ^ (dropout.seed + round * 0x9E3779B9);
      c = p >> 32 ^ d ^ ((dropout.seed >> 32) + round * 0xBB67AE85);
      b = q;
      d = p;
    }
    WriteFactors(a, c, threshold, factor, upper + i);
    WriteFactors(b, d, threshold, factor, lower + i);
  }
}

}  // namespace

float FinishScores(float* row, int64_t seen, int64_t count, float scale,
                   RowBias bias) {
  if (bias.data != nullptr && bias.stride != 1) {
    for (int64_t i = 0; i < seen; ++i)
      row[i] = row[i] * scale + bias.data[i * bias.stride];
    return FinishScores(row, seen, count, 1, {});
  }
  return WithVectors([=]<int kLanes> [[gnu::always_inline]] () {
    using V = Vector<kLanes>;
    static constexpr float kPositions[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                           8, 9, 10, 11, 12, 13, 14, 15};
    V most = V(-kInfinity);
    // The last vector ends with the last score, since the bias has no padding.
    // It is read before the vector that it overlaps is written.
    const int64_t last = std::max<int64_t>(seen - kLanes, 0);
    V tail = Load<kLanes>(row + last) * scale;
    if (bias.data) tail += LoadFirst<kLanes>(bias.data + last, seen);
    tail = Load<kLanes>(kPositions) < static_cast<float>(seen) ? tail : most;
    for (int64_t i = seen / kLanes * kLanes; i < count; i += kLanes)
      Store(V(-kInfinity), row + i);
    for (int64_t i = 0; i + kLanes <= seen; i += kLanes) {
      V x = Load<kLanes>(row + i) * scale;
      if (bias.data) x += Load<kLanes>(bias.data + i);
      Store(x, row + i);
      most = kLarger(x, most);
    }
    Store(tail, row + last);
    return Fold(kLarger(tail, most), kLarger);
  });
}

float Exponentiate(float* row, int64_t count, float offset,
                   const float* factors) {
  return WithVectors([=]<int kLanes> [[gnu::always_inline]] () {
    Vector<kLanes> sums = {};
    for (int64_t i = 0; i < count; i += kLanes) {
      Vector<kLanes> weights = ExpOfNonpositive(Load<kLanes>(row + i) - offset);
      sums += weights;
      if (factors) weights *= Load<kLanes>(factors + i);
      Store(weights, row + i);
    }
    return Fold(sums, kSum);
  });
}

void DifferentiateRow(float* row, float* gradient, int64_t count,
                      RowStatistics statistics, float scale,
                      const float* factors) {
  WithVectors([=]<int kLanes> [[gnu::always_inline]] () {
    using V = Vector<kLanes>;
    const auto [offset, correction, delta] = statistics;
    for (int64_t i = 0; i < count; i += kLanes) {
      const V weights =
          ExpOfNonpositive(Load<kLanes>(row + i) - offset) * correction;
      const V kept = factors ? Load<kLanes>(factors + i) : V(1);
      Store(weights * kept, row + i);
      Store((Load<kLanes>(gradient + i) * kept - delta) * weights * scale,
            gradient + i);
    }
  });
}

void ScaleRow(float* row, int64_t count, float factor) {
  WithVectors([=]<int kLanes> [[gnu::always_inline]] () {
    for (int64_t i = 0; i < count; i += kLanes) {
      StoreFirst(LoadFirst<kLanes>(row + i, count - i) * factor, row + i,
                 count - i);
    }
  });
}

void DrawDropout(Dropout dropout, int64_t query, int64_t first, int64_t count,
                 float* upper, float* lower) {
  WithVectors([=]<int> [[gnu::always_inline]] () {
    Draw(dropout, query, first, count, upper, lower);
  });
}

}  // namespace tarry::runtime::cpu
