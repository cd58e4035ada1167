// The number formats that the host lacks.

#ifndef TARRY_TESTS_SIMGPU_NUMBERS_H_
#define TARRY_TESTS_SIMGPU_NUMBERS_H_

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace tarry::simgpu {

// In the order of the x86 control register's field.
enum class Rounding : uint8_t { kNearest, kDown, kUp, kZero };

template <typename T>
T FlushSubnormal(T x) {
  return std::abs(x) < std::numeric_limits<T>::min() ? std::copysign(T{0}, x)
                                                     : x;
}

// Rounds to odd, so that a second rounding to a half type is not felt twice.
inline float ToOddFloat(double x) {
  const auto near = static_cast<float>(x);
  if (near == x || std::isnan(x)) return near;
  const uint32_t overshot = std::abs(near) > std::abs(x);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(near) - overshot) | 1);
}

inline float FromF16(uint16_t bits) { return std::bit_cast<_Float16>(bits); }

// Follows the host's rounding mode.
inline uint16_t ToF16(float x) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(x));
}

inline float FromBF16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

inline uint16_t ToBF16(float x, Rounding rounding = Rounding::kNearest) {
  const auto bits = std::bit_cast<uint32_t>(x);
  const Rounding away = std::signbit(x) ? Rounding::kDown : Rounding::kUp;
  const uint32_t bias = rounding == Rounding::kNearest
                            ? 0x7FFF + (bits >> 16 & 1)
                            : (rounding == away ? 0xFFFF : 0);
  return std::isnan(x) ? 0x7FFF : (bits + bias) >> 16;
}

// Keeps ten bits of the fraction.
inline float ToTF32(float x) {
  if (!std::isfinite(x)) return x;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(x) + 0x1000) & ~0x1FFFU);
}

// The half types as elements of an array.
template <float (*kWiden)(uint16_t), uint16_t (*kNarrow)(float)>
class Half {
 public:
  explicit Half(double x) : bits_(kNarrow(ToOddFloat(x))) {}
  operator double() const { return kWiden(bits_); }  // NOLINT(google-*)

 private:
  uint16_t bits_;
};

inline uint16_t ToNearestBF16(float x) { return ToBF16(x); }

using F16 = Half<FromF16, ToF16>;
using BF16 = Half<FromBF16, ToNearestBF16>;

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_NUMBERS_H_
