// Integer arithmetic on sizes.

#ifndef TARRY_SUPPORT_MATH_H_
#define TARRY_SUPPORT_MATH_H_

#include <cstdint>
#include <iterator>

namespace tarry {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

template <typename Range>
constexpr int64_t Product(const Range& sizes) {
  int64_t product = 1;
  for (int64_t size : sizes) product *= size;
  return product;
}

// The strides of a dense row-major tensor, as a `Vector`.
template <typename Vector, typename Range>
Vector DenseStrides(const Range& sizes) {
  Vector strides(sizes.size(), 1);
  for (int64_t d = std::ssize(sizes) - 1; d > 0; --d)
    strides[d - 1] = strides[d] * sizes[d];
  return strides;
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_MATH_H_
