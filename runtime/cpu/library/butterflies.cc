#include "runtime/cpu/library/butterflies.h"

#include <cmath>
#include <numbers>

namespace tarry::runtime::cpu {
namespace {

using Stage = Butterflies::Stage;

// A butterfly's work grows with the square of its radix.
constexpr int kGreatestRadix = 31;
// Stands for a radix that is known only at run time.
constexpr int kAnyRadix = 0;
// A block of this size goes through all further stages while it is in cache.
constexpr int64_t kCachedBytes = 16 << 10;

// What is left of `length` is its other factors.
std::vector<int> TakeRadices(int64_t& length) {
  std::vector<int> radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int radix = 2; radix <= kGreatestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return radices;
}

// Terms `p` and `radix - p` share their cosines and sines, and so do results.
template <int kRadix, typename P>
[[gnu::always_inline]] inline void OddButterfly(
    int radix, const std::complex<float>* roots, P* x) {
  constexpr int kMostPairs =
      (kRadix == kAnyRadix ? kGreatestRadix : kRadix) / 2;
  const P first = x[0];
  P sums[kMostPairs], differences[kMostPairs];
  for (int p = 1; 2 * p < radix; ++p) {
    sums[p - 1] = x[p] + x[radix - p];
    differences[p - 1] = x[p] - x[radix - p];
    x[0] = x[0] + sums[p - 1];
  }
  for (int q = 1; 2 * q < radix; ++q) {
    P even = first, odd = {};
    for (int p = 0, power = q; p < radix / 2; ++p) {
      even.real += sums[p].real * roots[power].real();
      even.imag += sums[p].imag * roots[power].real();
      odd.real += differences[p].real * roots[power].imag();
      odd.imag += differences[p].imag * roots[power].imag();
      power += power + q < radix ? q : q - radix;
    }
    x[q] = even + odd.TimesI();
    x[radix - q] = even - odd.TimesI();
  }
}

// Replaces `x` with its transform.
template <int kRadix, typename P>
[[gnu::always_inline]] inline void Butterfly(int radix,
                                             const std::complex<float>* roots,
                                             P* x) {
  if constexpr (kRadix == 2) {
    const P sum = x[0] + x[1];
    x[1] = x[0] - x[1], x[0] = sum;
  } else if constexpr (kRadix == 4) {
    const P a = x[0] + x[2], b = x[0] - x[2];
    const P c = x[1] + x[3], d = (x[1] - x[3]).TimesI();
    x[0] = a + c, x[1] = b - d, x[2] = a - c, x[3] = b + d;
  } else {
    OddButterfly<kRadix>(radix, roots, x);
  }
}

template <int kRadix>
void RunStageOf(const Stage& stage, float* points, int64_t length) {
  WithVectors([&stage, points, length]<int kLanes> [[gnu::always_inline]] () {
    const int radix = kRadix == kAnyRadix ? stage.radix : kRadix;
    const int64_t span = stage.span;
    const std::complex<float>* const roots = stage.roots.data();
    const std::complex<float>* const twiddles = stage.twiddles.data();
    for (int64_t block = 0; block < length; block += radix * span) {
      for (int64_t offset = 0; offset < span; ++offset) {
        Point<kLanes> x[kRadix == kAnyRadix ? kGreatestRadix : kRadix];
        for (int p = 0; p < radix; ++p)
          x[p] = Point<kLanes>::At(points, block + offset + p * span);
        Butterfly<kRadix>(radix, roots, x);
        if (offset != 0) {
          for (int q = 1; q < radix; ++q)
            x[q] = x[q] * twiddles[offset * (radix - 1) + q - 1];
        }
        for (int q = 0; q < radix; ++q)
          x[q].StoreAt(points, block + offset + q * span);
      }
    }
  });
}

void RunStage(const Stage& stage, float* points, int64_t length) {
  if (stage.radix == 4) return RunStageOf<4>(stage, points, length);
  if (stage.radix == 2) return RunStageOf<2>(stage, points, length);
  if (stage.radix == 3) return RunStageOf<3>(stage, points, length);
  if (stage.radix == 5) return RunStageOf<5>(stage, points, length);
  if (stage.radix == 7) return RunStageOf<7>(stage, points, length);
  RunStageOf<kAnyRadix>(stage, points, length);
}

}  // namespace

std::complex<float> RootOfUnity(int64_t power, int64_t order) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(power) /
                       static_cast<double>(order);
  // A quarter turn is exact, which the rounded pi would spoil.
  const auto part = [&](double x) {
    return static_cast<float>(4 * power % order == 0 ? std::round(x) : x);
  };
  return {part(std::cos(angle)), part(std::sin(angle))};
}

bool Butterflies::Suits(int64_t length) {
  TakeRadices(length);
  return length == 1;
}

Butterflies::Butterflies(int64_t length, bool inverse) {
  int64_t rest = length, span = length;
  for (const int radix : TakeRadices(rest)) {
    Stage& stage = stages_.emplace_back(Stage{radix, span /= radix});
    for (int q = 0; q < radix; ++q)
      stage.roots.push_back(RootOfUnity(q, radix));
    for (int64_t offset = 0; offset < span; ++offset) {
      for (int q = 1; q < radix; ++q)
        stage.twiddles.push_back(RootOfUnity(offset * q, radix * span));
    }
  }
  for (int64_t k = 0; k < length; ++k) {
    // The inverse transform is the forward one, at the negated frequencies.
    int64_t digits = inverse ? (length - k) % length : k, place = 0;
    for (const Stage& stage : stages_) {
      place += digits % stage.radix * stage.span;
      digits /= stage.radix;
    }
    places_.push_back(static_cast<int32_t>(place));
  }
}

void Butterflies::Run(float* points) const {
  RunFrom(0, points, std::ssize(places_));
}

void Butterflies::RunFrom(size_t stage, float* points, int64_t length) const {
  const int64_t floats_in_point = 2 * ActiveLanes();
  for (; stage < stages_.size(); ++stage) {
    RunStage(stages_[stage], points, length);
    if (length * floats_in_point * int64_t{sizeof(float)} <= kCachedBytes)
      continue;
    const int64_t span = stages_[stage].span;
    for (int64_t block = 0; block < length; block += span)
      RunFrom(stage + 1, points + block * floats_in_point, span);
    return;
  }
}

}  // namespace tarry::runtime::cpu
