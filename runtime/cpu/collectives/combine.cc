#include "runtime/cpu/collectives/combine.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

namespace tarry::runtime::cpu {
namespace {

// The 16-bit floats are combined as floats, and rounded once to nearest even.
struct BFloat16 {
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits =
        std::isnan(value) ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
  uint16_t bits;
};

// By hand, since _Float16 would need a recent libgcc at run time.
struct Half {
  explicit Half(float value) {
    const float size = std::abs(value);
    const auto wide = std::bit_cast<uint32_t>(size);
    if (!(size < 0x1p16f)) {
      bits = std::isnan(value) ? 0x7e00 : 0x7c00;
    } else if (size < 0x1p-14f) {
      bits = static_cast<uint16_t>(std::lrint(size * 0x1p24f));
    } else {
      bits = (wide - (112 << 23) + 0xfff + (wide >> 13 & 1)) >> 13;
    }
    if (std::signbit(value)) bits |= 0x8000;
  }
  explicit operator float() const {
    const uint32_t shifted = uint32_t{bits} << 17 >> 4;
    const float size = (bits & 0x7c00) == 0x7c00
                           ? std::bit_cast<float>(shifted | 0x7f800000)
                           : std::bit_cast<float>(shifted) * 0x1p112f;
    return (bits & 0x8000) != 0 ? -size : size;
  }
  uint16_t bits;
};

template <proto::Collective::Combiner kCombiner, typename T>
T Combine(T a, T b) {
  // Unsigned arithmetic wraps.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (kCombiner) {
    case proto::Collective::ADD:
      return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
    case proto::Collective::MUL:
      return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
    case proto::Collective::MIN:
      return a <= b || a != a ? a : b;
    default:
      return a >= b || a != a ? a : b;
  }
}

template <typename T, typename Sum, proto::Collective::Combiner kCombiner>
void CombineBlock(Pointers from, Pointers to, int64_t count) {
  if (from.size() == 1) {
    for (std::byte* result : to)
      std::memmove(result, from[0], count * sizeof(T));
    return;
  }
  const auto term = [&](size_t index) {
    return reinterpret_cast<const T*>(from[index]);
  };
  // Reading two terms at once keeps more loads from memory in flight.
  Sum sums[kBlock];
  const T *first = term(0), *second = term(1);
  for (int64_t i = 0; i < count; ++i) {
    sums[i] = Combine<kCombiner>(static_cast<Sum>(first[i]),
                                 static_cast<Sum>(second[i]));
  }
  for (size_t index = 2; index < from.size(); ++index) {
    const T* terms = term(index);
    for (int64_t i = 0; i < count; ++i) {
      sums[i] = Combine<kCombiner>(sums[i], static_cast<Sum>(terms[i]));
    }
  }
  for (std::byte* result : to) {
    T* totals = reinterpret_cast<T*>(result);
    for (int64_t i = 0; i < count; ++i) totals[i] = static_cast<T>(sums[i]);
  }
}

template <typename T, typename Sum = T>
BlockCombiner CombinerFor(proto::Collective::Combiner combiner) {
  constexpr BlockCombiner kCombiners[] = {
      CombineBlock<T, Sum, proto::Collective::ADD>,
      CombineBlock<T, Sum, proto::Collective::MUL>,
      CombineBlock<T, Sum, proto::Collective::MIN>,
      CombineBlock<T, Sum, proto::Collective::MAX>};
  return kCombiners[combiner];
}

}  // namespace

BlockCombiner CombinerFor(const proto::Step& collective) {
  const proto::Collective::Combiner combiner = EffectiveCombiner(collective);
  switch (collective.operands(0).dtype()) {
    case proto::I8:
      return CombinerFor<int8_t>(combiner);
    case proto::I16:
      return CombinerFor<int16_t>(combiner);
    case proto::I32:
      return CombinerFor<int32_t>(combiner);
    case proto::I64:
      return CombinerFor<int64_t>(combiner);
    case proto::F16:
      return CombinerFor<Half, float>(combiner);
    case proto::BF16:
      return CombinerFor<BFloat16, float>(combiner);
    case proto::F32:
      return CombinerFor<float>(combiner);
    case proto::F64:
      return CombinerFor<double>(combiner);
    default:
      return CombinerFor<uint8_t>(combiner);
  }
}

}  // namespace tarry::runtime::cpu
