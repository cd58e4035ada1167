// The vector exp of the CPU, for generated kernels and the runtime alike.
//
// exp(x) is the square of 2^n exp(r), where n is x / (2 ln 2) rounded, and
// r = x / 2 - n ln 2 is small enough for a polynomial. The root is never out of
// range, so overflow and subnormal results cost nothing extra.

#ifndef TARRY_SUPPORT_EXPONENTIAL_H_
#define TARRY_SUPPORT_EXPONENTIAL_H_

#include <cstdint>
#include <numbers>
#include <span>

namespace tarry {

struct ExpFormat {
  int fraction_bits;
  int bias;
  std::span<const double> fit;  // From the highest power down.
  double limit;  // Beyond it, in either direction, the result is 0 or infinite.
  double ln2_high, ln2_low;
};

// Chebyshev fits of (exp(r) - 1 - r) / r^2. They leave exp(r) off by at most
// 1.1e-8 and 1.7e-17 of itself.
inline constexpr double kSingleFit[] = {1.39261836e-3, 8.36317905e-3,
                                        4.16665546e-2, 1.6666577e-1, 0.5};
inline constexpr double kDoubleFit[] = {
    2.5100385495510319e-8, 2.7620088445409748e-7, 2.7557268459997065e-6,
    2.4801521295954375e-5, 1.9841269863053617e-4, 1.3888888917213717e-3,
    8.3333333333300618e-3, 4.1666666666624128e-2, 1.6666666666666667e-1,
    5.000000000000001e-1};

inline constexpr auto kLn2AsFloat =
    static_cast<double>(std::numbers::ln2_v<float>);
inline constexpr ExpFormat kSingleExp = {
    .fraction_bits = 23,
    .bias = 127,
    .fit = kSingleFit,
    .limit = 110,
    .ln2_high = kLn2AsFloat,
    .ln2_low = std::numbers::ln2 - kLn2AsFloat};
inline constexpr ExpFormat kDoubleExp = {.fraction_bits = 52,
                                         .bias = 1023,
                                         .fit = kDoubleFit,
                                         .limit = 750,
                                         .ln2_high = std::numbers::ln2,
                                         .ln2_low = 2.3190468138462996e-17};

// `math` computes on values of the type of `x`. It has `Real` for a constant,
// `Fma`, `Sub`, `Mul`, `Clamp`, which lets a NaN through, and `ShiftBits`,
// which shifts the representation to the left.
template <typename Math, typename Value>
[[gnu::always_inline]] inline Value Exponential(Math& math,
                                                const ExpFormat& format,
                                                Value x) {
  x = math.Clamp(x, format.limit);
  // Adding this leaves n in the lowest bits, biased as an exponent.
  const Value rounder =
      math.Real(1.5 * static_cast<double>(int64_t{1} << format.fraction_bits) +
                format.bias);
  const Value shifted =
      math.Fma(x, math.Real(std::numbers::log2e / 2), rounder);
  const Value n = math.Sub(shifted, rounder);
  const Value twice_r =
      math.Fma(n, math.Real(-2 * format.ln2_low),
               math.Fma(n, math.Real(-2 * format.ln2_high), x));
  // The halving of `twice_r` is left to the coefficients.
  double scale = 0.5 / static_cast<double>(1 << format.fit.size());
  Value series = math.Real(format.fit[0] * scale);
  for (const double coefficient : format.fit.subspan(1))
    series = math.Fma(series, twice_r, math.Real(coefficient * (scale *= 2)));
  series = math.Fma(math.Fma(series, twice_r, math.Real(0.5)), twice_r,
                    math.Real(1));
  const Value root =
      math.Mul(series, math.ShiftBits(shifted, format.fraction_bits));
  return math.Mul(root, root);
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_EXPONENTIAL_H_
