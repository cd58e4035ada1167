#include "runtime/cpu/softmax.h"

#include <initializer_list>
#include <limits>
#include <numbers>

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

// exp(x) is 2^n exp(r), where r = x - n ln 2 is small enough for the series.
[[gnu::always_inline]] inline float Exponentiate(float* row, int64_t count,
                                                 float offset) {
  // Adding this leaves an integer, as an exponent, in a float's lowest bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr float kLn2High = 0x1.62ep-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  constexpr float kUnderflow = -87;
  Lanes sums = {};
  for (int64_t i = 0; i < count; i += kRowLanes) {
    Lanes& place = *reinterpret_cast<Lanes*>(row + i);
    const Lanes x = place - offset;
    const Lanes rounded = x * std::numbers::log2e_v<float> + kRounder;
    const Lanes n = rounded - kRounder;
    const Lanes r = x - n * kLn2High - n * kLn2Low;
    Lanes series = r * (1.F / 5040) + 1.F / 720;
    for (float term : {1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1.F, 1.F}) {
      series = series * r + term;
    }
    const auto power =
        __builtin_bit_cast(Lanes, __builtin_bit_cast(Bits, rounded) << 23);
    sums += place = x < kUnderflow ? Lanes{} : series * power;
  }
#pragma unroll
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
    return chosen;
  }();
  return passes;
}

}  // namespace tarry::runtime::cpu
