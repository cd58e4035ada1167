// Integer arithmetic on sizes.

#ifndef TARRY_SUPPORT_MATH_H_
#define TARRY_SUPPORT_MATH_H_

#include <cstdint>

namespace tarry {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

template <typename Range>
constexpr int64_t Product(const Range& sizes) {
  int64_t product = 1;
  for (int64_t size : sizes) product *= size;
  return product;
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_MATH_H_
