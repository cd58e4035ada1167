// Floating-point arithmetic, comparisons and conversions. Approximate
// instructions are as exact as the host's library, and half types are computed
// in double precision and rounded once.

#include <immintrin.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tests/simgpu/numbers.h"
#include "tests/simgpu/ptx/decoder.h"
#include "tests/simgpu/ptx/pairs.h"
#include "tests/simgpu/ptx/types.h"

namespace tarry::simgpu {
namespace {

struct Modes {
  explicit Modes(Decoder& d)
      : rounding(static_cast<Rounding>(
            d.TakeOneOf({"rn", "rm", "rp", "rz"}).value_or(0))),
        flushes(d.Take("ftz")),
        saturates(d.Take("sat")),
        rectifies(d.Take("relu")) {}

  Rounding rounding;
  bool flushes;
  bool saturates;
  bool rectifies;
};

const Op* SetRounding(const Op* op, Warp&) {
  _mm_setcsr(_MM_MASK_MASK | op->immediate << 13);
  return op + 1;
}

Value Rounded(Decoder& d, Rounding rounding, absl::FunctionRef<Value()> emit) {
  if (rounding == Rounding::kNearest) return emit();
  d.Emit({.run = SetRounding, .immediate = static_cast<int64_t>(rounding)});
  const Value result = emit();
  d.Emit({.run = SetRounding});
  return result;
}

// Applies a function of one argument to a float or a double.
template <typename F>
Value Transform(Decoder& d, Value value, F) {
  return WithFloat(value.bytes, [&]<typename T>() {
    return d.Apply([](T a) -> T { return F{}(a); }, value);
  });
}

Value Flush(Decoder& d, Value value, Type type) {
  if (!type.is_half()) {
    return Transform(d, value, [](auto a) { return FlushSubnormal(a); });
  }
  return d.Apply(
      [](uint16_t a, uint16_t exponent) -> uint16_t {
        return a & exponent ? a : a & 0x8000;
      },
      value, d.Constant(type.kind == Type::kF16 ? 0x7C00 : 0x7F80, 2));
}

Value ToDouble(Decoder& d, Value value) {
  return d.Apply([](float a) -> double { return a; }, value);
}

// An argument as a float or a double.
Value Widen(Decoder& d, Value value, Type type, const Modes& modes) {
  if (modes.flushes) value = Flush(d, value, type);
  if (!type.is_half()) return value;
  return type.kind == Type::kF16
             ? d.Apply([](uint16_t a) { return FromF16(a); }, value)
             : d.Apply([](uint16_t a) { return FromBF16(a); }, value);
}

// A float or a double as a result of that type.
Value Narrow(Decoder& d, Value value, Type type, const Modes& modes) {
  if (modes.saturates) {
    value =
        Transform(d, value, [](auto a) { return a > 0 ? (a < 1 ? a : 1) : 0; });
  }
  if (modes.rectifies) {
    value = Transform(d, value, [](auto a) { return a < 0 ? 0 : a; });
  }
  if (type.is_half() && value.bytes == 8) {
    value = d.Apply([](double a) { return ToOddFloat(a); }, value);
  }
  if (type.kind == Type::kBF16) {
    value = d.Apply([](float a, Rounding r) { return ToBF16(a, r); }, value,
                    d.Constant(static_cast<int>(modes.rounding), 1));
  } else if (value.bytes < type.bytes) {
    value = ToDouble(d, value);
  } else if (value.bytes > type.bytes) {
    value = Rounded(d, modes.rounding, [&] {
      return type.is_half()
                 ? d.Apply([](float a) { return ToF16(a); }, value)
                 : d.Apply([](double a) { return static_cast<float>(a); },
                           value);
    });
  }
  return modes.flushes ? Flush(d, value, type) : value;
}

template <typename F>
void Arithmetic(Decoder& d, F) {
  constexpr int kArity = std::is_invocable_v<F, float>          ? 1
                         : std::is_invocable_v<F, float, float> ? 2
                                                                : 3;
  if (d.operand_count() != kArity + 1) return d.Fail("wrong operand count");
  const Modes modes(d);
  const auto compute = [&]<typename T>(const std::vector<Value>& in) {
    if constexpr (kArity == 1) {
      return d.Apply([](T a) -> T { return F{}(a); }, in[0]);
    } else if constexpr (kArity == 2) {
      return d.Apply([](T a, T b) -> T { return F{}(a, b); }, in[0], in[1]);
    } else {
      return d.Apply([](T a, T b, T c) -> T { return F{}(a, b, c); }, in[0],
                     in[1], in[2]);
    }
  };
  const auto apply = [&](Type type, std::vector<Value> in) {
    in.resize(kArity);
    for (Value& value : in) {
      value = Widen(d, value, type, modes);
      if (type.is_half()) value = ToDouble(d, value);
    }
    const Value result = Rounded(d, modes.rounding, [&] {
      return WithFloat(in[0].bytes, [&]<typename T>() {
        return compute.template operator()<T>(in);
      });
    });
    return Narrow(d, result, type, modes);
  };
  d.Write(ForEachElement(d, d.TakeType(), apply));
}

template <auto kFunction>
void Exact(Decoder& d) {
  Arithmetic(d, kFunction);
}

template <auto kFunction>
void Approximate(Decoder& d) {
  d.Take("approx");
  Arithmetic(d, kFunction);
}

void Divide(Decoder& d) {
  if (d.TakeOneOf({"approx", "full"}) != 0) {
    return Arithmetic(d, std::divides<>());
  }
  // A subnormal divisor is supported, though its reciprocal would overflow.
  Arithmetic(d, [](auto a, auto b) {
    return FlushSubnormal(b) == 0 ? a / b : a * FlushSubnormal(1 / b);
  });
}

// Orders -0 before +0, and ignores one NaN unless it is told not to.
template <bool kIsMax>
void Extremum(Decoder& d) {
  static constexpr auto kPick = [](auto a, auto b) {
    const bool a_is_less = a == b ? std::signbit(a) : a < b;
    return a_is_less != kIsMax ? a : b;
  };
  if (d.Take("NaN")) {
    Arithmetic(d, [](auto a, auto b) {
      return std::isunordered(a, b) ? a + b : kPick(a, b);
    });
  } else {
    Arithmetic(d, [](auto a, auto b) {
      return std::isnan(a) ? b : (std::isnan(b) ? a : kPick(a, b));
    });
  }
}

void SetPredicate(Decoder& d) {
  // A comparison is the set of outcomes for which it holds: 1 for less, 2 for
  // equal, 4 for greater and 8 for unordered. These are in that order.
  const std::optional<int> index =
      d.TakeOneOf({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu",
                   "equ", "leu", "gtu", "neu", "geu"});
  if (!index) return d.Fail("unknown comparison");
  const Modes modes(d);
  const Type type = d.TakeType();
  const Type element{type.kind, type.is_pair ? 2 : type.bytes};
  const auto compare = [&](int half) {
    const auto source = [&](int i) {
      return Widen(d, Unpack(d, d.Read(i, type.bytes), half, element.bytes),
                   element, modes);
    };
    return WithFloat(type.is_half() ? 4 : type.bytes, [&]<typename T>() {
      return d.Apply(
          [](T a, T b, uint32_t outcomes) {
            return (outcomes & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8)) != 0;
          },
          source(1), source(2), d.Constant(*index + 1, 4));
    });
  };
  if (!type.is_pair) return WriteComparison(d, compare(0));
  const std::vector<Operand>& targets = d.operand(0).items;
  if (targets.size() != 2) return d.Fail("expected two predicates");
  d.Write(targets[0], compare(0));
  d.Write(targets[1], compare(1));
}

void TestProperty(Decoder& d) {
  const std::optional<int> test =
      d.TakeOneOf({"finite", "infinite", "number", "notanumber"});
  if (!test) return d.Fail("unknown test");
  WithFloat(d.TakeType().bytes, [&]<typename T>() {
    if (test == 0) return d.Map([](T a) { return std::isfinite(a); });
    if (test == 1) return d.Map([](T a) { return std::isinf(a); });
    if (test == 2) return d.Map([](T a) { return !std::isnan(a); });
    d.Map([](T a) { return std::isnan(a); });
  });
}

Value RoundToIntegral(Decoder& d, Value value) {
  const std::optional<int> mode = d.TakeOneOf({"rni", "rmi", "rpi", "rzi"});
  if (!mode) return value;
  return Rounded(d, static_cast<Rounding>(*mode), [&] {
    return Transform(d, value, [](auto a) { return std::nearbyint(a); });
  });
}

// Saturates. A NaN becomes zero, except that a double or a 64-bit result gives
// the top bit alone.
template <typename To, typename From>
To ToInteger(From a) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(a)) {
    const uint64_t is_wide = sizeof(From) == 8 || sizeof(To) == 8;
    return static_cast<To>(is_wide << (sizeof(To) * 8 - 1));
  }
  if (a <= static_cast<From>(Limits::min())) return Limits::min();
  if (a >= static_cast<From>(Limits::max())) return Limits::max();
  return static_cast<To>(a);
}

Value FromInteger(Decoder& d, Value value, Type from, Type to, Modes modes) {
  return Rounded(d, modes.rounding, [&] {
    return WithInteger(from, [&]<typename From>() {
      return WithFloat(to.is_half() ? 8 : to.bytes, [&]<typename To>() {
        // The host's conversions can round zero down to -0, and its compiler,
        // which does not expect that, would fold a plain zero away.
        return d.Apply(
            [](From a) {
              static volatile To zero = 0;
              return a == 0 ? zero : static_cast<To>(a);
            },
            value);
      });
    });
  });
}

void Convert(Decoder& d) {
  if (d.Take("tf32")) {
    if (!d.Take("rna") || !d.Take("f32")) d.Fail("unknown conversion");
    return d.Map([](float a) { return ToTF32(a); });
  }
  const Type to = d.TakeType();
  const Type from = d.TakeType();
  const bool is_signed = to.kind == Type::kSigned;
  Value value = d.Read(1, from.bytes);
  if (!from.is_float() && !to.is_float()) {
    value = d.Resize(value, to.bytes, from.kind == Type::kSigned);
    return d.Write(d.operand(0), value, is_signed);
  }
  // Here .ftz applies to single precision alone.
  Modes in(d);
  Modes out = in;
  in.flushes &= from.kind == Type::kFloat && from.bytes == 4;
  out.flushes &= to.kind == Type::kFloat && to.bytes == 4;
  value = from.is_float() ? RoundToIntegral(d, Widen(d, value, from, in))
                          : FromInteger(d, value, from, to, out);
  if (to.is_pair) {
    const Type half{to.kind, 2};
    value = Pack(d, {Narrow(d, Widen(d, d.Read(2, 4), from, in), half, out),
                     Narrow(d, value, half, out)});
  } else if (to.is_float()) {
    value = Narrow(d, value, to, out);
  } else {
    value = WithFloat(value.bytes, [&]<typename From>() {
      return WithInteger(to, [&]<typename To>() {
        return d.Apply([](From a) { return ToInteger<To>(a); }, value);
      });
    });
  }
  d.Write(d.operand(0), value, is_signed);
}

constexpr auto kFma = [](auto a, auto b, auto c) { return std::fma(a, b, c); };

}  // namespace

Rules FloatRules() {
  return {
      {"abs", Exact<[](auto a) { return std::abs(a); }>},
      {"add", Exact<std::plus<>{}>},
      {"copysign", Exact<[](auto a, auto b) { return std::copysign(b, a); }>},
      {"cos", Approximate<[](auto a) { return std::cos(a); }>},
      {"div", Divide},
      {"ex2", Approximate<[](auto a) { return std::exp2(a); }>},
      {"fma", Exact<kFma>},
      {"lg2", Approximate<[](auto a) { return std::log2(a); }>},
      {"mad", Exact<kFma>},
      {"max", Extremum<true>},
      {"min", Extremum<false>},
      {"mul", Exact<std::multiplies<>{}>},
      {"neg", Exact<std::negate<>{}>},
      {"rcp", Approximate<[](auto a) { return 1 / a; }>},
      {"rsqrt", Approximate<[](auto a) { return 1 / std::sqrt(a); }>},
      {"setp", SetPredicate},
      {"sin", Approximate<[](auto a) { return std::sin(a); }>},
      {"sqrt", Approximate<[](auto a) { return std::sqrt(a); }>},
      {"sub", Exact<std::minus<>{}>},
      {"tanh", Approximate<[](auto a) { return std::tanh(a); }>},
      {"testp", TestProperty},
  };
}

Rules ConversionRules() { return {{"cvt", Convert}}; }

}  // namespace tarry::simgpu
