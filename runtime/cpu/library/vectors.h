// Writes a loop once, for the vectors of every x86-64 processor:
//
//   WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
//     for (int64_t i = 0; i < count; i += kLanes)
//       Store(2 * Load<kLanes>(x + i), y + i);
//   });
//
// Whatever the body calls must be inlined too, or it is compiled for SSE2.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_VECTORS_H_
#define TARRY_RUNTIME_CPU_LIBRARY_VECTORS_H_

#include <cstdint>
#include <cstring>
#include <numbers>

// No vector is passed to a function that is not inlined, so no ABI applies.
#pragma clang diagnostic ignored "-Wpsabi"
#pragma clang diagnostic ignored "-Wc++23-lambda-attributes"

#include "runtime/cpu/library/floats.h"
#include "support/exponential.h"

namespace tarry::runtime::cpu {

enum class VectorUnit : uint8_t {
  // AVX-512's loops, which the compiler splits into SSE2's registers.
  kPortable,
  kAvx2,
  kAvx512,
};

// The best that the processor has and ONEDNN_MAX_CPU_ISA allows. A test may
// lower it, before it prepares a routine.
VectorUnit& ActiveVectorUnit();

inline int64_t ActiveLanes() {
  return ActiveVectorUnit() == VectorUnit::kAvx2 ? 8 : 16;
}

// Each calls a copy of `body`, whose captures can then stay in registers.
template <typename Body>
[[gnu::target("avx512f,avx512vl,avx512bw,avx512dq,fma"),
  clang::min_vector_width(512)]] auto
WithAvx512(const Body& body) {
  return Body(body).template operator()<16>();
}

template <typename Body>
[[gnu::target("avx2,fma")]] auto WithAvx2(const Body& body) {
  return Body(body).template operator()<8>();
}

template <typename Body>
[[gnu::noinline]] auto WithSse2(const Body& body) {
  return Body(body).template operator()<16>();
}

template <typename Body>
auto WithVectors(const Body& body) {
  const VectorUnit unit = ActiveVectorUnit();
  if (unit == VectorUnit::kAvx512) return WithAvx512(body);
  return unit == VectorUnit::kAvx2 ? WithAvx2(body) : WithSse2(body);
}

template <int kLanes, typename T = float>
using Vector [[clang::ext_vector_type(kLanes)]] = T;

template <int kLanes>
[[gnu::always_inline]] inline Vector<kLanes> Load(const float* from) {
  Vector<kLanes> x;
  std::memcpy(&x, from, sizeof(x));
  return x;
}

template <int kLanes>
[[gnu::always_inline]] inline Vector<kLanes> Load(const Bfloat16* from) {
  Vector<kLanes, uint16_t> x;
  std::memcpy(&x, from, sizeof(x));
  return __builtin_bit_cast(Vector<kLanes>,
                            __builtin_convertvector(x, Vector<kLanes, uint32_t>)
                                << 16);
}

template <typename V>
[[gnu::always_inline]] inline void Store(V x, float* to) {
  std::memcpy(to, &x, sizeof(x));
}

// Rounds to the nearest, with ties to even.
template <typename V>
[[gnu::always_inline]] inline void Store(V x, Bfloat16* to) {
  constexpr int kLanes = sizeof(V) / sizeof(float);
  using Bits = Vector<kLanes, uint32_t>;
  constexpr uint32_t kNan = 0x7fc0;
  const auto bits = __builtin_bit_cast(Bits, x);
  const Bits rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const auto halves = __builtin_convertvector(x == x ? rounded : Bits(kNan),
                                              Vector<kLanes, uint16_t>);
  std::memcpy(to, &halves, sizeof(halves));
}

// Copies fewer than `2 * kMost` elements, without a call or a loop.
template <int kMost, typename T>
[[gnu::always_inline]] inline void CopyFew(const T* from, int64_t count,
                                           T* to) {
  if constexpr (kMost > 0) {
    const int64_t taken = count & kMost;
    if (taken != 0) std::memcpy(to, from, kMost * sizeof(T));
    CopyFew<kMost / 2>(from + taken, count, to + taken);
  }
}

// These touch only the first `count` elements, or all if there are more. The
// other lanes are loaded as zeros.
template <int kLanes, typename T>
[[gnu::always_inline]] inline Vector<kLanes> LoadFirst(const T* from,
                                                       int64_t count) {
  if (count >= kLanes) [[likely]]
    return Load<kLanes>(from);
  T padded[kLanes] = {};
  CopyFew<kLanes / 2>(from, count, padded);
  return Load<kLanes>(padded);
}

template <typename V, typename T>
[[gnu::always_inline]] inline void StoreFirst(V x, T* to, int64_t count) {
  constexpr int kLanes = sizeof(V) / sizeof(float);
  if (count >= kLanes) [[likely]]
    return Store(x, to);
  T padded[kLanes];
  Store(x, padded);
  CopyFew<kLanes / 2>(padded, count, to);
}

// Lets a NaN in `x` through.
template <typename V>
[[gnu::always_inline]] inline V Clamp(V x, float low, float high) {
  x = x < low ? V(low) : x;
  return x > high ? V(high) : x;
}

// The arithmetic that support/exponential.h asks for. It has no upper bound to
// keep, because `ExpOfNonpositive` never overflows.
template <typename V>
struct VectorMath {
  using Bits = Vector<sizeof(V) / sizeof(float), uint32_t>;
  static constexpr float kUnderflow = -87;

  [[gnu::always_inline]] static V Real(double x) {
    return V(static_cast<float>(x));
  }
  [[gnu::always_inline]] static V Fma(V x, V y, V z) { return x * y + z; }
  [[gnu::always_inline]] static V Sub(V x, V y) { return x - y; }
  [[gnu::always_inline]] static V Mul(V x, V y) { return x * y; }
  [[gnu::always_inline]] static V Clamp(V x, double /*limit*/) {
    return x < kUnderflow ? V(kUnderflow) : x;
  }
  [[gnu::always_inline]] static V ShiftBits(V x, int count) {
    return __builtin_bit_cast(V, __builtin_bit_cast(Bits, x) << count);
  }
};

// Flushes a subnormal result to zero, since such numbers are slow.
template <typename V>
[[gnu::always_inline]] inline V ExpOfNonpositive(V x) {
  // A short `ln2_high` has exact multiples, even on a processor without FMA.
  static constexpr ExpFormat kFormat = [] {
    ExpFormat format = kSingleExp;
    format.ln2_high = 355.0 / 512;
    format.ln2_low = std::numbers::ln2 - format.ln2_high;
    return format;
  }();
  VectorMath<V> math;
  const V power = Exponential(math, kFormat, x);
  return x < VectorMath<V>::kUnderflow ? V(0) : power;
}

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_VECTORS_H_
