#include "tests/conformance/arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::conformance {
namespace {

using ::mlir::Type;
using enum ScalarFunction;

// What a function such as `exp` may be off by, in units of the last place.
constexpr Number kLibraryUlps = 6;
// Sums of multiples of 1/kGrid are exact in any order, while they stay small.
constexpr Number kGrid = 64;

Number SingleEpsilon(Type element) {
  return std::min<Number>(Epsilon(element),
                          std::numeric_limits<float>::epsilon());
}

std::array<uint32_t, 4> Philox(uint64_t seed, uint64_t stream, uint64_t index) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  const auto high = [&](uint64_t word) { return low(word >> 32); };
  std::array<uint32_t, 4> c = {low(index), high(index), low(stream),
                               high(stream)};
  uint32_t key0 = low(seed), key1 = high(seed);
  for (int round = 0; round < 10; ++round) {
    const uint64_t p = uint64_t{0xD2511F53} * c[0];
    const uint64_t q = uint64_t{0xCD9E8D57} * c[2];
    c = {high(q) ^ c[1] ^ key0, low(q), high(p) ^ c[3] ^ key1, low(p)};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return c;
}

uint64_t Philox64(uint64_t seed, uint64_t stream, uint64_t index) {
  const std::array<uint32_t, 4> words = Philox(seed, stream, index);
  return uint64_t{words[1]} << 32 | words[0];
}

uint64_t Philox16(uint64_t seed, uint64_t stream, uint64_t index) {
  const uint32_t word = Philox(seed, stream, index / 8)[index % 8 / 2];
  return index % 2 == 0 ? word & 0xffff : word >> 16;
}

uint64_t Power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t power = 1, square = base;
  for (uint64_t bits = exponent; bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) power *= square;
  }
  return power;
}

// clang-format off
uint64_t OnIntegers(ScalarFunction function, int64_t a, int64_t b, int64_t c,
                    uint64_t width) {
  const uint64_t x = a, y = b;
  switch (function) {
    case kNeg:    return -x;
    case kAbs:    return a < 0 ? -x : x;
    case kNot:    return width == 1 ? x ^ 1 : ~x;
    case kAdd:    return width == 1 ? x | y : x + y;
    case kSub:    return x - y;
    case kMul:    return x * y;
    case kDiv:    return b == 0 ? 0 : b == -1 ? -x : a / b;
    case kRem:    return b == 0 || b == -1 ? 0 : a % b;
    case kPow:    return Power(a, b);
    case kMin:    return std::min(a, b);
    case kMax:    return std::max(a, b);
    case kAnd:    return x & y;
    case kOr:     return x | y;
    case kXor:    return x ^ y;
    case kShl:    return y < width ? x << y : 0;
    case kShr:    return a >> (y < width ? y : 63);
    case kPhilox: return Philox64(x, y, c);
    case kPhilox16: return Philox16(x, y, c);
    default:      llvm_unreachable("not a function of integers");
  }
}

// The functions whose only error is in rounding the true result.
std::optional<Number> Exactly(ScalarFunction function, Number a, Number b,
                              Number c) {
  switch (function) {
    case kConvert: return a;
    case kNeg:     return -a;
    case kAbs:     return std::abs(a);
    case kFloor:   return std::floor(a);
    case kCeil:    return std::ceil(a);
    case kTrunc:   return std::trunc(a);
    case kRound:   return std::nearbyint(a);
    case kSqrt:    return std::sqrt(a);
    case kAdd:     return a + b;
    case kSub:     return a - b;
    case kMul:     return a * b;
    case kDiv:     return a / b;
    case kRem:     return std::fmod(a, b);
    case kMin:     return std::isnan(b) ? b : std::min(a, b);
    case kMax:     return std::isnan(b) ? b : std::max(a, b);
    case kFma:     return a * b + c;
    default:       return std::nullopt;
  }
}

Number ByLibrary(ScalarFunction function, Number a, Number b) {
  switch (function) {
    case kRsqrt:  return 1 / std::sqrt(a);
    case kExp:    return std::exp(a);
    case kExpm1:  return std::expm1(a);
    case kLog:    return std::log(a);
    case kLog1p:  return std::log1p(a);
    case kSin:    return std::sin(a);
    case kCos:    return std::cos(a);
    case kTan:    return std::tan(a);
    case kAsin:   return std::asin(a);
    case kAcos:   return std::acos(a);
    case kAtan:   return std::atan(a);
    case kSinh:   return std::sinh(a);
    case kCosh:   return std::cosh(a);
    case kTanh:   return std::tanh(a);
    case kAsinh:  return std::asinh(a);
    case kAcosh:  return std::acosh(a);
    case kAtanh:  return std::atanh(a);
    case kErf:    return std::erf(a);
    case kErfc:   return std::erfc(a);
    case kLgamma: return std::lgamma(a);
    case kPow:    return std::pow(a, b);
    case kAtan2:  return std::atan2(a, b);
    default:      llvm_unreachable("not a function of floats");
  }
}

bool Holds(ScalarFunction comparison, Number a, Number b) {
  switch (comparison) {
    case kEq: return a == b;
    case kNe: return a != b;
    case kLt: return a < b;
    default:  return a <= b;
  }
}
// clang-format on

// A kernel may also keep the unrounded value for its next step.
Element Rounded(Number value, Number error, Type element) {
  const Number rounded = Round(value, element);
  if (!std::isfinite(rounded)) return {rounded};
  return {rounded, error + 2 * std::abs(rounded - value)};
}

// For operands that are exact.
Element Evaluate(ScalarFunction function, std::array<Number, 3> operands,
                 Type from, Type to) {
  const auto [a, b, c] = operands;
  if (function == kBitcast) {
    if (std::isnan(a)) return Element::Unknown();
    return {FromBits(ToBits(a, from), to)};
  }
  if (function == kConvert && to.isInteger()) {
    if (from.isInteger() || to.isInteger(1)) return {Round(a, to)};
    const bool fits = std::abs(a) < 0x1p63 && Round(a, to) == std::trunc(a);
    return fits ? Element{Round(a, to)} : Element::Unknown();
  }
  if (to.isInteger()) {
    const uint64_t bits =
        OnIntegers(function, static_cast<int64_t>(a), static_cast<int64_t>(b),
                   static_cast<int64_t>(c), to.getIntOrFloatBitWidth());
    return {FromBits(bits, to)};
  }
  if ((function == kMin || function == kMax) && a == b &&
      std::signbit(a) != std::signbit(b)) {
    return Element::AnyZero();
  }
  if (std::optional<Number> value = Exactly(function, a, b, c)) {
    return Rounded(*value, 0, to);
  }
  const Number value = ByLibrary(function, a, b);
  // Near its roots `lgamma` is a difference of terms of order 1.
  const Number scale = std::abs(value) + (function == kLgamma ? 1 : 0);
  const Number relative = kLibraryUlps * SingleEpsilon(to) + Epsilon(to);
  return Rounded(value, relative * scale + SmallestNormal(to), to);
}

bool AreSame(Number a, Number b) {
  return a == b || (std::isnan(a) && std::isnan(b));
}

}  // namespace

Element Apply(ScalarFunction function, llvm::ArrayRef<Element> operands,
              Type from, Type to) {
  if (function == kSelect) {
    if (!operands[0].known()) return Element::Unknown();
    return operands[operands[0].value != 0 ? 1 : 2];
  }
  std::array<Number, 3> values = {};
  Number slack = 0;
  for (auto [value, operand] : llvm::zip(values, operands)) {
    value = operand.value;
    slack += operand.error;
  }
  if (!std::isfinite(slack)) return Element::Unknown();
  if (SignatureOf(function).types == ScalarSignature::Types::kComparison) {
    if (slack > 0 && std::abs(values[0] - values[1]) <= slack) {
      return Element::Unknown();
    }
    return {Holds(function, values[0], values[1]) ? 1.0L : 0.0L};
  }
  Element result = Evaluate(function, values, from, to);
  if (slack == 0) return result;

  // The corners of the operands' bounds bound the result, poles aside.
  const Element last = operands.back();
  if ((function == kDiv || to.isInteger(1)) && last.error > 0 &&
      std::abs(last.value) <= last.error) {
    return Element::Unknown();
  }
  for (int corner = 0; corner < 1 << operands.size(); ++corner) {
    for (auto [i, operand] : llvm::enumerate(operands)) {
      values[i] =
          operand.value + ((corner >> i & 1) != 0 ? 1 : -1) * operand.error;
    }
    const Element moved = Evaluate(function, values, from, to);
    const Number distance = AreSame(moved.value, result.value)
                                ? 0
                                : std::abs(moved.value - result.value);
    if (!std::isfinite(distance) || (to.isInteger() && distance > 0)) {
      return Element::Unknown();
    }
    result.error = std::max(result.error, distance + moved.error);
  }
  if (!to.isInteger() && std::isfinite(result.value) && result.error > 0) {
    result.error += Epsilon(to) * std::abs(result.value);
  }
  return result;
}

Accumulator::Accumulator(Combiner combiner, Type element, Rounding rounding)
    : combiner_(combiner),
      element_(element),
      rounding_(rounding),
      is_real_sum_(combiner == Combiner::kAdd && !element.isInteger()) {
  if (combiner == Combiner::kMul) total_.value = 1;
  if (combiner != Combiner::kMin && combiner != Combiner::kMax) return;
  Number high = INFINITY, low = -high;
  if (element.isInteger()) {
    const int width = static_cast<int>(element.getIntOrFloatBitWidth());
    const bool is_signed = width > 1 && !element.isUnsignedInteger();
    low = is_signed ? -std::ldexp(1.0L, width - 1) : 0;
    high = low + (std::ldexp(1.0L, width) - 1);
  }
  total_.value = combiner == Combiner::kMin ? high : low;
}

void Accumulator::Add(Element term) {
  ++count_;
  if (is_real_sum_) {
    total_ = {total_.value + term.value, total_.error + term.error};
    all_negative_ = all_negative_ && std::signbit(term.value);
    magnitude_ += std::abs(term.value) + term.error;
    on_grid_ = on_grid_ && term.error == 0 && std::abs(term.value) < 0x1p50 &&
               term.value * kGrid == static_cast<int64_t>(term.value * kGrid);
  } else if (combiner_ != Combiner::kReplace) {
    total_ = Apply(FunctionOf(combiner_), {total_, term}, element_, element_);
  } else if (count_ == 1) {
    total_ = term;
  } else {
    total_.error = std::max(total_.error,
                            std::abs(term.value - total_.value) + term.error);
    if (total_.error == 0 &&
        std::signbit(term.value) != std::signbit(total_.value)) {
      total_ = Element::AnyZero();
    }
    if (std::isnan(term.value + total_.value)) total_ = Element::Unknown();
  }
}

void Accumulator::AddProduct(Element a, Element b) {
  if (!is_real_sum_ || a.error + b.error > 0) {
    Add(Apply(kMul, {a, b}, element_, element_));
  } else {
    Add({a.value * b.value});
  }
}

Element Accumulator::Result() const {
  if (!total_.known()) return Element::Unknown();
  if (element_.isInteger() || !std::isfinite(total_.value)) return total_;
  // Partial sums may overflow in one order and not in another.
  if (is_real_sum_ && magnitude_ > Largest(element_)) return Element::Unknown();
  // Only a sum that starts from +0 loses the sign of its terms.
  if (is_real_sum_ && count_ > 0 && magnitude_ == 0 && all_negative_) {
    return Element::AnyZero();
  }
  const Number epsilon = Epsilon(element_);
  const auto steps = static_cast<Number>(count_);
  if (combiner_ == Combiner::kMul) {
    return {total_.value,
            total_.error + steps * epsilon * std::abs(total_.value)};
  }
  const bool is_exact = on_grid_ && magnitude_ * kGrid * epsilon <= 1 &&
                        rounding_ != Rounding::kTransformed;
  if (!is_real_sum_ || is_exact) return total_;
  // Devices round their partial sums before they combine them.
  const Number step =
      rounding_ == Rounding::kEachStep ? epsilon : SingleEpsilon(element_);
  const Number relative = 2 * epsilon + 2 * std::sqrt(steps) * step;
  // Each product may underflow, and a GPU's atomics flush subnormals to zero.
  const Number underflow = steps * SmallestNormal(element_) *
                           (rounding_ == Rounding::kSingle ? epsilon : 1);
  return Rounded(total_.value, total_.error + relative * magnitude_ + underflow,
                 element_);
}

}  // namespace tarry::conformance
