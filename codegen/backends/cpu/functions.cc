#include "codegen/backends/cpu/functions.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "support/exponential.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
namespace math = ::mlir::math;
using ::mlir::Value;
using ::std::numbers::pi;
using enum arith::CmpFPredicate;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Arithmetic on values of one type, as support/exponential.h asks for it.
class Math {
 public:
  Math(mlir::ImplicitLocOpBuilder& b, mlir::Type type)
      : b_(b), type_(type), element_(mlir::getElementTypeOrSelf(type)) {}

  Value Real(double value) {
    return Constant(b_.getFloatAttr(element_, value));
  }
  Value Fma(Value x, Value y, Value z) { return Make<math::FmaOp>(x, y, z); }
  Value Sub(Value x, Value y) { return Make<arith::SubFOp>(x, y); }
  Value Mul(Value x, Value y) { return Make<arith::MulFOp>(x, y); }
  Value Div(Value x, Value y) { return Make<arith::DivFOp>(x, y); }

  // Written so that each bound becomes one min or max instruction.
  Value Clamp(Value x, double limit) {
    const Value low = Real(-limit), high = Real(limit);
    x = Select(Is(low, OGT, x), low, x);
    return Select(Is(high, OLT, x), high, x);
  }

  Value ShiftBits(Value x, int count) {
    return FromBits(Make<arith::ShLIOp>(BitsOf(x), Bits(count)));
  }

  // Kernel methods and softmax spend most of their time here. Subnormal results
  // are kept.
  Value Exp(Value x) {
    return Exponential(*this, element_.isF32() ? kSingleExp : kDoubleExp, x);
  }

  // For f32. MLIR's polynomial flushes subnormals to the least normal, so they
  // are scaled up.
  Value Log(Value x) {
    constexpr int kShift = std::numeric_limits<float>::digits;
    const Value tiny = Is(x, OLT, Real(std::numeric_limits<float>::min()));
    const Value scaled = Mul(x, Select(tiny, Real(1 << kShift), Real(1)));
    return Sub(Make<math::LogOp>(scaled),
               Select(tiny, Real(kShift * std::numbers::ln2), Real(0)));
  }

 protected:
  template <typename Op, typename... Args>
  Value Make(Args... args) {
    return b_.create<Op>(args...);
  }
  Value Add(Value x, Value y) { return Make<arith::AddFOp>(x, y); }
  Value Abs(Value x) { return Make<math::AbsFOp>(x); }
  Value Is(Value x, arith::CmpFPredicate predicate, Value y) {
    return Make<arith::CmpFOp>(predicate, x, y);
  }
  Value Select(Value condition, Value yes, Value no) {
    return Make<arith::SelectOp>(condition, yes, no);
  }

  // An integer as wide as the floats.
  Value Bits(int64_t value) {
    return Constant(b_.getIntegerAttr(
        b_.getIntegerType(element_.getIntOrFloatBitWidth()), value));
  }
  Value BitsOf(Value x) { return Make<arith::BitcastOp>(Bits(0).getType(), x); }
  Value FromBits(Value bits) { return Make<arith::BitcastOp>(type_, bits); }

 private:
  Value Constant(mlir::TypedAttr value) {
    if (auto vector = llvm::dyn_cast<mlir::VectorType>(type_)) {
      value =
          mlir::DenseElementsAttr::get(vector.clone(value.getType()), value);
    }
    return Make<arith::ConstantOp>(value);
  }

  mlir::ImplicitLocOpBuilder& b_;
  mlir::Type type_, element_;
};

// Functions of f32 numbers that have been widened to f64. There a plain Taylor
// series is good to 1e-9, so nearly every result is rounded correctly. Each
// gives NaN for the arguments that it cannot take.
class WideMath : public Math {
 public:
  using Math::Math;

  Value Sin(Value x) { return ShiftedSine(x, 0); }
  Value Cos(Value x) { return ShiftedSine(x, 0.5); }

  Value Pow(Value x, Value y) {
    const auto is_integer = [&](Value z) {
      return Is(Make<math::FloorOp>(z), OEQ, z);
    };
    const Value size = Exp(Mul(y, LogOfFinite(Abs(x))));
    const Value of_integer = Select(is_integer(Mul(y, Real(0.5))), size,
                                    Make<math::CopySignOp>(size, x));
    const Value power =
        Select(is_integer(y), of_integer, Unless(Is(x, OLT, Real(0)), size));
    return Unless(Is(Abs(x), UEQ, Real(kInfinity)), power);
  }

  Value Atan2(Value y, Value x) {
    const Value is_steep = Is(Abs(y), OGT, Abs(x));
    const Value less = Select(is_steep, Abs(x), Abs(y));
    const Value more = Select(is_steep, Abs(y), Abs(x));
    // An angle of over pi / 8 is measured from the diagonal.
    const Value turns = Is(less, OGT, Mul(more, Real(std::numbers::sqrt2 - 1)));
    const Value slope = Div(Select(turns, Sub(less, more), less),
                            Select(turns, Add(less, more), more));
    Value angle =
        Add(OddSeries(slope, 11,
                      [](int k) { return std::pow(-1, k) / (2 * k + 1); }),
            Select(turns, Real(pi / 4), Real(0)));
    angle = Select(is_steep, Sub(Real(pi / 2), angle), angle);
    angle = Select(Is(x, OLT, Real(0)), Sub(Real(pi), angle), angle);
    return Make<math::CopySignOp>(angle, y);
  }

  // The other leg of a right triangle whose hypotenuse is 1.
  Value OtherLeg(Value x) {
    return Make<math::SqrtOp>(Mul(Sub(Real(1), x), Add(Real(1), x)));
  }

 private:
  static constexpr int kFractionBits = 52;
  // Adding this to a small number rounds it to an integer, in the lowest bits.
  static constexpr double kRounder = 0x1.8p52;

  Value Unless(Value fails, Value x) {
    return Select(fails, Real(std::numeric_limits<double>::quiet_NaN()), x);
  }

  // The sum of coefficient(k) x^(2k + 1) for each k below `terms`.
  Value OddSeries(Value x, int terms, double (*coefficient)(int)) {
    const Value square = Mul(x, x);
    Value sum = Real(coefficient(terms - 1));
    for (int k = terms - 2; k >= 0; --k)
      sum = Fma(sum, square, Real(coefficient(k)));
    return Mul(sum, x);
  }

  // sin(x + phase * pi), which is sin(r) or -sin(r) for an r within pi / 2.
  Value ShiftedSine(Value x, double phase) {
    constexpr double kRestOfPi = 1.2246467991473532e-16;
    constexpr double kGreatestAngle = 0x1p40;
    const Value rounded =
        Add(Fma(x, Real(std::numbers::inv_pi), Real(phase)), Real(kRounder));
    const Value n = Sub(Sub(rounded, Real(kRounder)), Real(phase));
    const Value r = Fma(n, Real(-kRestOfPi), Fma(n, Real(-pi), x));
    const Value sine = OddSeries(
        r, 7, [](int k) { return std::pow(-1, k) / std::tgamma(2 * k + 2); });
    const Value sign = BitsOf(ShiftBits(rounded, 63));
    return Unless(Is(Abs(x), OGT, Real(kGreatestAngle)),
                  FromBits(Make<arith::XOrIOp>(BitsOf(sine), sign)));
  }

  // x is 2^e m, with m within a factor of sqrt(2) of 1. The logarithm of m is
  // twice the inverse hyperbolic tangent of (m - 1) / (m + 1).
  Value LogOfFinite(Value x) {
    const auto bits = [](double value) {
      return std::bit_cast<int64_t>(value);
    };
    const int64_t least = bits(std::numbers::sqrt2 / 2);
    const Value moved = Make<arith::AddIOp>(BitsOf(x), Bits(bits(1) - least));
    const Value exponent = Make<arith::ShRUIOp>(moved, Bits(kFractionBits));
    const Value fraction =
        Make<arith::AndIOp>(moved, Bits((int64_t{1} << kFractionBits) - 1));
    const Value e =
        Sub(FromBits(Make<arith::OrIOp>(exponent, Bits(bits(kRounder)))),
            Real(kRounder + kDoubleExp.bias));
    const Value m = FromBits(Make<arith::AddIOp>(fraction, Bits(least)));
    const Value log = OddSeries(Div(Sub(m, Real(1)), Add(m, Real(1))), 7,
                                [](int k) { return 2.0 / (2 * k + 1); });
    return Select(Is(x, OEQ, Real(0)), Real(-kInfinity),
                  Fma(e, Real(std::numbers::ln2), log));
  }
};

// Null unless `WideMath` has the function.
Value EmitWidened(mlir::ImplicitLocOpBuilder& b, ScalarFunction function,
                  mlir::ValueRange x) {
  using enum ScalarFunction;
  mlir::Type type = b.getF64Type();
  if (auto vector = llvm::dyn_cast<mlir::VectorType>(x[0].getType()))
    type = vector.clone(type);
  WideMath wide(b, type);
  const Value first = b.create<arith::ExtFOp>(type, x.front());
  const Value last = b.create<arith::ExtFOp>(type, x.back());
  // clang-format off
  switch (function) {
    case kSin:   return wide.Sin(first);
    case kCos:   return wide.Cos(first);
    case kTan: { const Value sine = wide.Sin(first); return wide.Div(sine, wide.Cos(first)); }
    case kAsin:  return wide.Atan2(first, wide.OtherLeg(first));
    case kAcos:  return wide.Atan2(wide.OtherLeg(first), first);
    case kAtan:  return wide.Atan2(first, wide.Real(1));
    case kAtan2: return wide.Atan2(first, last);
    case kPow:   return wide.Pow(first, last);
    default:     return nullptr;
  }
  // clang-format on
}

}  // namespace

InlineFunction EmitInline(mlir::ImplicitLocOpBuilder& b,
                          ScalarFunction function, mlir::ValueRange x) {
  using enum ScalarFunction;
  Math own(b, x[0].getType());
  if (function == kRsqrt)
    return {own.Div(own.Real(1), b.create<math::SqrtOp>(x[0]))};
  if (function == kExp) return {own.Exp(x[0])};
  if (!mlir::getElementTypeOrSelf(x[0]).isF32()) return {};
  // MLIR has polynomials for these.
  if (function == kExpm1) return {b.create<math::ExpM1Op>(x[0])};
  if (function == kLog) return {own.Log(x[0])};
  if (function == kLog1p) return {b.create<math::Log1pOp>(x[0])};
  if (function == kTanh) return {b.create<math::TanhOp>(x[0])};
  if (function == kErf) return {b.create<math::ErfOp>(x[0])};
  const Value wide = EmitWidened(b, function, x);
  if (!wide) return {};
  return {b.create<arith::TruncFOp>(x[0].getType(), wide), /*is_partial=*/true};
}

}  // namespace tarry
