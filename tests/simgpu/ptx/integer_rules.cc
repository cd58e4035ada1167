// Integer arithmetic, logic and comparisons. Compiled with -fwrapv.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <type_traits>

#include "tests/simgpu/ptx/decoder.h"
#include "tests/simgpu/ptx/pairs.h"
#include "tests/simgpu/ptx/types.h"

namespace tarry::simgpu {
namespace {

template <typename T>
constexpr uint32_t kWidth = sizeof(T) * 8;

// Holds the product of two Ts.
template <typename T>
using WideUnsigned = std::conditional_t<
    sizeof(T) <= 2, uint32_t,
    std::conditional_t<sizeof(T) == 4, uint64_t, unsigned __int128>>;

template <typename T>
WideUnsigned<T> WideProduct(T a, T b) {
  return static_cast<WideUnsigned<T>>(a) * static_cast<WideUnsigned<T>>(b);
}

Type TakeScalarType(Decoder& d) {
  const Type type = d.TakeType();
  if (type.is_float() || type.is_pair) d.Fail("unknown type");
  return type;
}

template <typename F>
void Binary(Decoder& d) {
  const Type type = d.TakeType();
  if (type.is_float()) d.Fail("unknown type");
  const auto apply = [&](Type element, const std::vector<Value>& in) {
    return WithInteger(element, [&]<typename T>() {
      return d.Apply([](T a, T b) -> T { return F{}(a, b); }, in[0], in[1]);
    });
  };
  d.Write(ForEachElement(d, type, apply));
}

// Hardware gives all ones for a zero divisor, and traps on nothing.
constexpr auto kDivide = []<typename T>(T a, T b) -> T {
  if (std::is_signed_v<T> && b == T(-1)) return -a;
  return b ? a / b : -1;
};
constexpr auto kRemainder = []<typename T>(T a, T b) -> T {
  if (std::is_signed_v<T> && b == T(-1)) return 0;
  return b ? a % b : -1;
};
constexpr auto kMin = [](auto a, auto b) { return a < b ? a : b; };
constexpr auto kMax = [](auto a, auto b) { return a < b ? b : a; };

// Adds or subtracts, with the carry flag as the opcode and .cc ask.
template <typename F>
void WriteSum(Decoder& d, Value a, Value b) {
  const bool carries_in = d.opcode().ends_with('c');
  const bool carries_out = d.Take("cc");
  WithBits(a.bytes, [&]<typename T>() {
    const auto sum = [](T x, T y) -> T { return F{}(x, y); };
    if (!carries_in && !carries_out) return d.Write(d.Apply(sum, a, b));
    const Value flag{Special(kCarry), 4};
    const Value in = carries_in ? flag : d.Constant(0, 4);
    const Value total =
        d.Apply(sum, d.Apply(sum, a, b), d.Resize(in, sizeof(T)));
    const auto carry = [](T x, T y, uint32_t z) -> uint32_t {
      return F{}(F{}(WideUnsigned<T>{x}, y), z) >> kWidth<T> & 1;
    };
    if (carries_out) {
      d.Emit({.run = Lanewise<std::remove_const_t<decltype(carry)>>::Run,
              .registers = {flag.where, a.where, b.where, in.where}});
    }
    d.Write(total);
  });
}

template <typename F>
void Sum(Decoder& d) {
  if (d.PeekType().value_or(Type{}).is_pair) return Binary<F>(d);
  const int bytes = TakeScalarType(d).bytes;
  WriteSum<F>(d, d.Read(1, bytes), d.Read(2, bytes));
}

Value Multiply(Decoder& d) {
  return WithInteger(TakeScalarType(d), [&]<typename T>() {
    if (d.Take("hi")) {
      return d.ApplyToSources(
          [](T a, T b) -> T { return WideProduct(a, b) >> kWidth<T>; });
    }
    if constexpr (sizeof(T) < 8) {
      if (d.Take("wide")) {
        return d.ApplyToSources([](T a, T b) { return WideProduct(a, b); });
      }
    }
    if (!d.Take("lo")) d.Fail("expected .lo, .hi or .wide");
    return d.ApplyToSources([](T a, T b) -> T { return a * b; });
  });
}

void MultiplyAdd(Decoder& d) {
  const Value product = Multiply(d);
  WriteSum<std::plus<>>(d, product, d.Read(3, product.bytes));
}

void Negate(Decoder& d) {
  WithInteger(TakeScalarType(d), [&]<typename T>() {
    if (d.opcode() == "neg") return d.Map([](T a) -> T { return -a; });
    d.Map([](T a) -> T { return a < 0 ? -a : a; });
  });
}

void Not(Decoder& d) {
  const Type type = TakeScalarType(d);
  if (type.kind == Type::kPred) return d.Map([](Pred p) { return !p; });
  WithBits(type.bytes,
           [&]<typename T>() { d.Map([](T a) -> T { return ~a; }); });
}

// Amounts beyond the width are clamped to it.
void Shift(Decoder& d) {
  WithInteger(TakeScalarType(d), [&]<typename T>() {
    if (d.opcode() == "shl") {
      d.Map([](T a, uint32_t n) -> T { return n < kWidth<T> ? a << n : 0; });
    } else if (std::is_signed_v<T>) {
      d.Map([](T a, uint32_t n) -> T { return a >> kMin(n, kWidth<T> - 1); });
    } else {
      d.Map([](T a, uint32_t n) -> T { return n < kWidth<T> ? a >> n : 0; });
    }
  });
}

void FunnelShift(Decoder& d) {
  d.Take("b32");
  Value amount = d.Read(3, 4);
  amount = d.TakeOneOf({"clamp", "wrap"}) == 0
               ? d.Apply([](uint32_t n) { return kMin(n, 32U); }, amount)
               : d.Apply([](uint32_t n) { return n & 31; }, amount);
  if (d.TakeOneOf({"l", "r"}) == 0) {
    amount = d.Apply([](uint32_t n) { return 32 - n; }, amount);
  }
  d.Write(d.Apply(
      [](uint32_t low, uint32_t high, uint32_t n) -> uint32_t {
        return (uint64_t{high} << 32 | low) >> (n & 63);
      },
      d.Read(1, 4), d.Read(2, 4), amount));
}

uint64_t LowBits(uint32_t count) {
  return count < 64 ? (uint64_t{1} << count) - 1 : ~uint64_t{0};
}

void ExtractField(Decoder& d) {
  WithInteger(TakeScalarType(d), [&]<typename T>() {
    d.Map([](T a, uint32_t start, uint32_t length) -> T {
      start &= 0xFF;
      length &= 0xFF;
      const T beyond = a < 0 ? -1 : 0;
      const uint64_t field = start < kWidth<T> ? a >> start : beyond;
      const bool extends =
          std::is_signed_v<T> && length && (field >> kMin(length - 1, 63U) & 1);
      return extends ? field | ~LowBits(length) : field & LowBits(length);
    });
  });
}

void InsertField(Decoder& d) {
  WithBits(TakeScalarType(d).bytes, [&]<typename T>() {
    d.Map([](T field, T base, uint32_t start, uint32_t length) -> T {
      start &= 0xFF;
      if (start >= kWidth<T>) return base;
      const T mask = LowBits(length & 0xFF) << start;
      return (base & ~mask) | (field << start & mask);
    });
  });
}

void CountBits(Decoder& d) {
  WithBits(TakeScalarType(d).bytes, [&]<typename T>() {
    if (d.opcode() == "clz") {
      d.Map([](T a) { return std::countl_zero(a); });
    } else if (d.opcode() == "popc") {
      d.Map([](T a) { return std::popcount(a); });
    } else {
      d.Map([](T a) -> T {
        return __builtin_bitreverse64(a) >> (64 - kWidth<T>);
      });
    }
  });
}

void Permute(Decoder& d) {
  d.Take("b32");
  d.Map([](uint32_t low, uint32_t high, uint32_t selectors) {
    const uint64_t bytes = uint64_t{high} << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 4; ++i, selectors >>= 4) {
      const uint32_t byte = bytes >> (selectors & 7) * 8 & 0xFF;
      result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << i * 8;
    }
    return result;
  });
}

void LookUpLogic(Decoder& d) {
  d.Take("b32");
  d.Map([](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
    for (int row = 0; row < 8; ++row) {
      result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) &
                (row & 1 ? c : ~c);
    }
    return result;
  });
}

template <typename F>
void Compare(Decoder& d) {
  WithInteger(TakeScalarType(d), [&]<typename T>() {
    WriteComparison(d, d.ApplyToSources([](T a, T b) { return F{}(a, b); }));
  });
}

void SetPredicate(Decoder& d) {
  if (d.Take("eq")) return Compare<std::equal_to<>>(d);
  if (d.Take("ne")) return Compare<std::not_equal_to<>>(d);
  if (d.TakeOneOf({"lt", "lo"})) return Compare<std::less<>>(d);
  if (d.TakeOneOf({"le", "ls"})) return Compare<std::less_equal<>>(d);
  if (d.TakeOneOf({"gt", "hi"})) return Compare<std::greater<>>(d);
  if (d.TakeOneOf({"ge", "hs"})) return Compare<std::greater_equal<>>(d);
  d.Fail("unknown comparison");
}

}  // namespace

void WriteComparison(Decoder& d, Value holds) {
  const std::optional<int> logic = d.TakeOneOf({"and", "or", "xor"});
  const auto combine = [&](Value a) {
    if (!logic) return a;
    const Value b = d.Read(3, 1);
    if (logic == 0) return d.Apply([](Pred p, Pred q) { return p && q; }, a, b);
    if (logic == 1) return d.Apply([](Pred p, Pred q) { return p || q; }, a, b);
    return d.Apply([](Pred p, Pred q) { return !p != !q; }, a, b);
  };
  const std::vector<Operand>& both = d.operand(0).items;
  if (both.empty()) return d.Write(combine(holds));
  const Value fails = combine(d.Apply([](Pred p) { return !p; }, holds));
  d.Write(both.front(), combine(holds));
  d.Write(both.back(), fails);
}

Rules IntegerRules() {
  return {
      {"abs", Negate},
      {"add", Sum<std::plus<>>},
      {"addc", Sum<std::plus<>>},
      {"and", Binary<std::bit_and<>>},
      {"bfe", ExtractField},
      {"bfi", InsertField},
      {"brev", CountBits},
      {"clz", CountBits},
      {"div", Binary<decltype(kDivide)>},
      {"lop3", LookUpLogic},
      {"mad", MultiplyAdd},
      {"madc", MultiplyAdd},
      {"max", Binary<decltype(kMax)>},
      {"min", Binary<decltype(kMin)>},
      {"mul", [](Decoder& d) { d.Write(Multiply(d)); }},
      {"neg", Negate},
      {"not", Not},
      {"or", Binary<std::bit_or<>>},
      {"popc", CountBits},
      {"prmt", Permute},
      {"rem", Binary<decltype(kRemainder)>},
      {"setp", SetPredicate},
      {"shf", FunnelShift},
      {"shl", Shift},
      {"shr", Shift},
      {"sub", Sum<std::minus<>>},
      {"subc", Sum<std::minus<>>},
      {"xor", Binary<std::bit_xor<>>},
  };
}

}  // namespace tarry::simgpu
