#include "runtime/cpu/library/epilogue.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "runtime/cpu/library/vectors.h"

namespace tarry::runtime::cpu {
namespace {

template <typename V>
[[gnu::always_inline]] inline V Sigmoid(V x) {
  const V power = ExpOfNonpositive(-__builtin_elementwise_abs(x));
  return (x < 0.0f ? power : V(1)) / (1.0f + power);
}

// Near zero, 1 - exp(-2 |x|) would cancel. There, five levels of Lambert's
// continued fraction are exact to the last bit.
template <typename V>
[[gnu::always_inline]] inline V Tanh(V x) {
  const V size = __builtin_elementwise_abs(x), square = x * x;
  const V power = ExpOfNonpositive(-2.0f * size);
  const V above = size * ((square + 105.0f) * square + 945.0f);
  const V below = (15.0f * square + 420.0f) * square + 945.0f;
  const auto is_small = size < 0.75f;
  return __builtin_elementwise_copysign(
      (is_small ? above : 1.0f - power) / (is_small ? below : 1.0f + power), x);
}

// The normal distribution function, by formula 26.2.17 of Abramowitz and
// Stegun. It is off by at most 7.5e-8.
template <typename V>
[[gnu::always_inline]] inline V NormalCdf(V x) {
  constexpr double kFit[] = {1.330274429, -1.821255978, 1.781477937,
                             -0.356563782, 0.319381530};
  constexpr double kDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const V t = 1.0f / (0.2316419f * __builtin_elementwise_abs(x) + 1.0f);
  V series = V(static_cast<float>(kFit[0] * kDensity));
#pragma unroll
  for (int i = 1; i < 5; ++i)
    series = series * t + static_cast<float>(kFit[i] * kDensity);
  const V tail = series * t * ExpOfNonpositive(-0.5f * x * x);
  return x < 0.0f ? tail : 1.0f - tail;
}

template <Activation::Kind kKind, typename V>
[[gnu::always_inline]] inline V Activate(V x, const Activation& activation) {
  // 1 + tanh(u) is twice the sigmoid of 2 u.
  constexpr auto kGeluScale =
      static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  switch (kKind) {
    case Activation::kNone:
      return x;
    case Activation::kClamp:
      return Clamp(x, activation.arguments[0], activation.arguments[1]);
    case Activation::kLeakyRelu:
      return x > 0.0f ? x : x * activation.arguments[0];
    case Activation::kHardSwish:
      return x * Clamp(x + 3.0f, 0, 6) / 6.0f;
    case Activation::kSigmoid:
      return Sigmoid(x);
    case Activation::kSilu:
      return x * Sigmoid(x);
    case Activation::kTanh:
      return Tanh(x);
    case Activation::kGelu:
      return x * NormalCdf(x);
    case Activation::kTanhGelu:
      return x * Sigmoid(kGeluScale * x * (1.0f + 0.044715f * x * x));
  }
}

template <Activation::Kind kKind>
void ApplyWith(const Epilogue& given, const Floats& given_block) {
  WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
    // No store can change these copies, so they stay in registers.
    const Epilogue epilogue = given;
    const Floats block = given_block;
    for (int64_t i = 0; i < block.rows; ++i) {
      float* row = block.data + i * block.row_stride;
      const float* addend = epilogue.At(i, 0).addend;
      const auto update = [&]<int kWidth> [[gnu::always_inline]] (
                              int64_t j, int64_t left) {
        Vector<kWidth> x = LoadFirst<kWidth>(row + j, left);
        if (epilogue.bias) x += LoadFirst<kWidth>(epilogue.bias + j, left);
        if (addend) x += LoadFirst<kWidth>(addend + j, left);
        StoreFirst(Activate<kKind>(x, epilogue.activation), row + j, left);
      };
      // Several registers at once hide the latency of a long formula.
      constexpr int kWide = 32;
      int64_t j = 0;
      for (; j + kWide <= block.columns; j += kWide)
        update.template operator()<kWide>(j, kWide);
      for (; j < block.columns; j += kLanes)
        update.template operator()<kLanes>(j, block.columns - j);
    }
  });
}

}  // namespace

Epilogue Epilogue::Of(const EpilogueOperands& call, Pointers pointers,
                      int64_t row_stride) {
  auto next = [position = 2, pointers]() mutable {
    return reinterpret_cast<const float*>(pointers[position++]);
  };
  Epilogue epilogue = {.bias = call.bias ? next() : nullptr,
                       .addend = call.addend ? next() : nullptr,
                       .addend_stride = row_stride,
                       .activation = call.activation};
  for (int i = 0; i < call.arguments; ++i)
    epilogue.activation.arguments[i] = *next();
  return epilogue;
}

void Epilogue::Apply(const Floats& block) const {
  using enum Activation::Kind;
  static constexpr std::array kByKind = {
      ApplyWith<kNone>,      ApplyWith<kClamp>,   ApplyWith<kLeakyRelu>,
      ApplyWith<kHardSwish>, ApplyWith<kSigmoid>, ApplyWith<kSilu>,
      ApplyWith<kTanh>,      ApplyWith<kGelu>,    ApplyWith<kTanhGelu>};
  if (activation.kind == kClamp && !clamps()) {
    for (int64_t i = 0; i < block.rows; ++i)
      std::fill_n(&block.at(i, 0), block.columns, NAN);
  } else if (!empty()) {
    kByKind[activation.kind](*this, block);
  }
}

}  // namespace tarry::runtime::cpu
