// The transforms of winograd.h, with a channel in each lane of a vector.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_WINOGRAD_TRANSFORMS_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_WINOGRAD_TRANSFORMS_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "runtime/cpu/library/vectors.h"

namespace tarry::runtime::cpu::winograd {

// Each is a matrix of `kTo` rows and `kFrom` columns, which `Apply` multiplies
// a vector by.

struct InputTransform {  // B'
  static constexpr int kFrom = 4, kTo = 4;
  template <typename V>
  [[gnu::always_inline]] static std::array<V, kTo> Apply(const V* d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  }
};

struct FilterTransform {  // G
  static constexpr int kFrom = 3, kTo = 4;
  template <typename V>
  [[gnu::always_inline]] static std::array<V, kTo> Apply(const V* g) {
    const V ends = g[0] + g[2];
    return {g[0], (ends + g[1]) * 0.5f, (ends - g[1]) * 0.5f, g[2]};
  }
};

struct OutputTransform {  // A'
  static constexpr int kFrom = 4, kTo = 2;
  template <typename V>
  [[gnu::always_inline]] static std::array<V, kTo> Apply(const V* m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
  }
};

struct OutputAdjoint {  // A
  static constexpr int kFrom = 2, kTo = 4;
  template <typename V>
  [[gnu::always_inline]] static std::array<V, kTo> Apply(const V* y) {
    return {y[0], y[0] + y[1], y[0] - y[1], -y[1]};
  }
};

struct FilterAdjoint {  // G'
  static constexpr int kFrom = 4, kTo = 3;
  template <typename V>
  [[gnu::always_inline]] static std::array<V, kTo> Apply(const V* u) {
    const V middle = (u[1] + u[2]) * 0.5f;
    return {u[0] + middle, (u[1] - u[2]) * 0.5f, middle + u[3]};
  }
};

// Computes M x M' for the matrix `M`, and `count` channels of a square x, at
// least a vector's. `from(i)` and `to(i)` are where element i of x and of the
// result start, in row-major order. If `kChecks`, returns whether all results
// are finite.
template <typename M, int kLanes, bool kChecks = false>
[[gnu::always_inline]] inline bool Transform(int64_t count, const auto& from,
                                             const auto& to) {
  using V = Vector<kLanes>;
  V zeros = {};  // Zero times an infinity or a NaN is a NaN.
  for (int64_t next = 0; next < count; next += kLanes) {
    // The last vector may overlap the one before.
    const int64_t channel = std::min(next, count - kLanes);
    V half[M::kTo][M::kFrom];
#pragma unroll
    for (int j = 0; j < M::kFrom; ++j) {
      V column[M::kFrom];
#pragma unroll
      for (int i = 0; i < M::kFrom; ++i)
        column[i] = Load<kLanes>(from(i * M::kFrom + j) + channel);
      const std::array mixed = M::Apply(column);
#pragma unroll
      for (int i = 0; i < M::kTo; ++i) half[i][j] = mixed[i];
    }
    V total = {};
#pragma unroll
    for (int i = 0; i < M::kTo; ++i) {
      const std::array row = M::Apply(half[i]);
#pragma unroll
      for (int j = 0; j < M::kTo; ++j) {
        Store(row[j], to(i * M::kTo + j) + channel);
        if constexpr (kChecks) total += row[j] * 0.0f;
      }
    }
    zeros += total;
  }
  return !kChecks || __builtin_reduce_and(zeros == 0.0f) != 0;
}

}  // namespace tarry::runtime::cpu::winograd

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_WINOGRAD_TRANSFORMS_H_
