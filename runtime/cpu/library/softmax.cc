#include "runtime/cpu/library/softmax.h"

#include <limits>

#include "support/exponential.h"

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
