// An FFT of as many lines at once as a vector has lanes.
//
// Each lane holds another line, so the butterflies need no shuffles, and a
// line's result does not depend on its neighbours.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_BUTTERFLIES_H_
#define TARRY_RUNTIME_CPU_LIBRARY_BUTTERFLIES_H_

#include <complex>
#include <cstdint>
#include <vector>

#include "runtime/cpu/library/vectors.h"

namespace tarry::runtime::cpu {

// One complex number of each line. In memory the real parts come first.
template <int kLanes>
struct Point {
  [[gnu::always_inline]] static Point At(const float* points, int64_t index) {
    points += 2 * index * kLanes;
    return {Load<kLanes>(points), Load<kLanes>(points + kLanes)};
  }
  [[gnu::always_inline]] void StoreAt(float* points, int64_t index) const {
    points += 2 * index * kLanes;
    Store(real, points);
    Store(imag, points + kLanes);
  }

  [[gnu::always_inline]] Point operator+(const Point& z) const {
    return {real + z.real, imag + z.imag};
  }
  [[gnu::always_inline]] Point operator-(const Point& z) const {
    return {real - z.real, imag - z.imag};
  }
  [[gnu::always_inline]] Point operator*(const std::complex<float>& z) const {
    return {real * z.real() - imag * z.imag(),
            real * z.imag() + imag * z.real()};
  }
  [[gnu::always_inline]] Point operator*(float x) const {
    return {real * x, imag * x};
  }
  [[gnu::always_inline]] Point TimesI() const { return {-imag, real}; }
  [[gnu::always_inline]] Point Conjugate() const { return {real, -imag}; }

  Vector<kLanes> real, imag;
};

// exp(-2 pi i `power` / `order`).
std::complex<float> RootOfUnity(int64_t power, int64_t order);

// Cooley and Tukey's algorithm in place, with decimation in frequency.
class Butterflies {
 public:
  // Whether `length` has only small factors.
  static bool Suits(int64_t length);

  // The transform is not normalised.
  Butterflies(int64_t length, bool inverse);

  // `points` have `ActiveLanes()` lanes.
  void Run(float* points) const;
  // For each frequency, the point at which `Run` leaves it.
  const std::vector<int32_t>& places() const { return places_; }

  // Splits each block of `radix * span` points into `radix` shorter transforms.
  struct Stage {
    int radix;
    int64_t span;
    std::vector<std::complex<float>> roots;     // Of the order `radix`.
    std::vector<std::complex<float>> twiddles;  // `radix - 1` for each offset.
  };

 private:
  void RunFrom(size_t stage, float* points, int64_t length) const;

  std::vector<Stage> stages_;
  std::vector<int32_t> places_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_BUTTERFLIES_H_
