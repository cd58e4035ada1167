#include "runtime/cpu/library/softmax.h"

#include <cmath>
#include <limits>

#include "support/exponential.h"
#include "support/routines.h"

namespace tarry::runtime::cpu {
namespace {

// The compiler splits these into whatever registers it is allowed.
using Lanes [[gnu::vector_size(4 * kRowLanes), gnu::aligned(4)]] = float;
using Bits [[gnu::vector_size(4 * kRowLanes)]] = uint32_t;

[[gnu::always_inline]] inline float Maximum(const float* row, int64_t count) {
  Lanes most = Lanes{} - std::numeric_limits<float>::infinity();
  for (int64_t i = 0; i < count; i += kRowLanes) {
    const Lanes x = *reinterpret_cast<const Lanes*>(row + i);
    most = x > most ? x : most;
  }
  return __builtin_reduce_max(most);
}

// The arithmetic that support/exponential.h asks for, on registers.
struct LaneMath {
  // Smaller weights are flushed to zero, since subnormal numbers are slow.
  static constexpr float kUnderflow = -87;

  // Wrapped, because a bare vector's ABI depends on the instruction set.
  struct Value {
    Lanes lanes;
  };

  [[gnu::always_inline]] static Value Real(double x) {
    return {Lanes{} + static_cast<float>(x)};
  }
  [[gnu::always_inline]] static Value Fma(Value x, Value y, Value z) {
    return {x.lanes * y.lanes + z.lanes};
  }
  [[gnu::always_inline]] static Value Sub(Value x, Value y) {
    return {x.lanes - y.lanes};
  }
  [[gnu::always_inline]] static Value Mul(Value x, Value y) {
    return {x.lanes * y.lanes};
  }
  // No score exceeds its row's maximum, so there is no upper bound to keep.
  [[gnu::always_inline]] static Value Clamp(Value x, double /*limit*/) {
    return {x.lanes < kUnderflow ? Lanes{} + kUnderflow : x.lanes};
  }
  [[gnu::always_inline]] static Value ShiftBits(Value x, int count) {
    return {
        __builtin_bit_cast(Lanes, __builtin_bit_cast(Bits, x.lanes) << count)};
  }
};

[[gnu::always_inline]] inline float Exponentiate(float* row, int64_t count,
                                                 float offset) {
  LaneMath math;
  Lanes sums = {};
  for (int64_t i = 0; i < count; i += kRowLanes) {
    Lanes& place = *reinterpret_cast<Lanes*>(row + i);
    const LaneMath::Value x = {place - offset};
    const LaneMath::Value weights = Exponential(math, kSingleExp, x);
    sums += place = x.lanes < LaneMath::kUnderflow ? Lanes{} : weights.lanes;
  }
  for (int half = kRowLanes / 2; half > 0; half /= 2) {
#pragma unroll
    for (int lane = 0; lane < half; ++lane) sums[lane] += sums[lane + half];
  }
  return sums[0];
}

[[gnu::always_inline]] inline void Weigh(float* row, int64_t count,
                                         float offset, const float* weights) {
  for (int64_t i = 0; i < count; i += kRowLanes) {
    Lanes& place = *reinterpret_cast<Lanes*>(row + i);
    place = (place - offset) * *reinterpret_cast<const Lanes*>(weights + i);
  }
}

// Each lane has a word of one call of Philox, below 32 bits that do not matter.
using Calls [[gnu::vector_size(4 * kRowLanes)]] = uint64_t;
using Draws [[gnu::vector_size(4 * kRowLanes)]] = int32_t;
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
    *reinterpret_cast<Lanes*>(row) =
        draws < threshold ? Lanes{} : Lanes{} + factor;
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

template <auto kPass, typename... Arguments>
[[gnu::target("avx512f")]] auto WithAvx512(Arguments... arguments) {
  return kPass(arguments...);
}

template <auto kPass, typename... Arguments>
[[gnu::target("avx2,fma")]] auto WithAvx2(Arguments... arguments) {
  return kPass(arguments...);
}

template <auto kPass, typename Result, typename... Arguments>
void Choose(Result (*&pass)(Arguments...)) {
  pass = kPass;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    pass = WithAvx2<kPass, Arguments...>;
  }
  if (__builtin_cpu_supports("avx512f")) pass = WithAvx512<kPass, Arguments...>;
}

}  // namespace

const RowPasses& RowPasses::Get() {
  static const RowPasses passes = [] {
    RowPasses chosen;
    Choose<Maximum>(chosen.maximum);
    Choose<Exponentiate>(chosen.exponentiate);
    Choose<Weigh>(chosen.weigh);
    Choose<Draw>(chosen.draw);
    return chosen;
  }();
  return passes;
}

}  // namespace tarry::runtime::cpu
