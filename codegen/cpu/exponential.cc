// exp(x) is the square of 2^n exp(r), where n is x / (2 ln 2) rounded, and
// r = x / 2 - n ln 2 is small enough for a polynomial. The root is never out of
// range, so overflow and subnormal results cost nothing extra.

#include "codegen/cpu/exponential.h"

#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
using ::mlir::Value;

struct Format {
  int fraction_bits;
  int bias;
  std::span<const double> fit;  // From the highest power down.
  double limit;  // Beyond it, in either direction, the result is 0 or infinite.
  double ln2_high, ln2_low;
};

// Chebyshev fits of (exp(r) - 1 - r) / r^2. They leave exp(r) off by at most
// 1.1e-8 and 1.7e-17 of itself.
constexpr double kSingleFit[] = {1.39261836e-3, 8.36317905e-3, 4.16665546e-2,
                                 1.6666577e-1, 0.5};
constexpr double kDoubleFit[] = {2.5100385495510319e-8, 2.7620088445409748e-7,
                                 2.7557268459997065e-6, 2.4801521295954375e-5,
                                 1.9841269863053617e-4, 1.3888888917213717e-3,
                                 8.3333333333300618e-3, 4.1666666666624128e-2,
                                 1.6666666666666667e-1, 5.000000000000001e-1};

constexpr auto kLn2AsFloat = static_cast<double>(std::numbers::ln2_v<float>);
constexpr Format kSingle = {.fraction_bits = 23,
                            .bias = 127,
                            .fit = kSingleFit,
                            .limit = 110,
                            .ln2_high = kLn2AsFloat,
                            .ln2_low = std::numbers::ln2 - kLn2AsFloat};
constexpr Format kDouble = {.fraction_bits = 52,
                            .bias = 1023,
                            .fit = kDoubleFit,
                            .limit = 750,
                            .ln2_high = std::numbers::ln2,
                            .ln2_low = 2.3190468138462996e-17};

class Exponential {
 public:
  Exponential(mlir::ImplicitLocOpBuilder& b, mlir::Type type)
      : b_(b),
        type_(type),
        element_(mlir::getElementTypeOrSelf(type)),
        bits_(element_.getIntOrFloatBitWidth()),
        format_(element_.isF32() ? kSingle : kDouble) {}

  Value Emit(Value x) {
    // Written so that each is one instruction, which lets a NaN through.
    const Value low = Real(-format_.limit), high = Real(format_.limit);
    x = Select(arith::CmpFPredicate::OGT, low, x);
    x = Select(arith::CmpFPredicate::OLT, high, x);
    // Adding this leaves n in the lowest bits, biased as an exponent.
    const Value rounder =
        Real(std::ldexp(1.5, format_.fraction_bits) + format_.bias);
    const Value shifted = Fma(x, Real(std::numbers::log2e / 2), rounder);
    const Value n = b_.create<arith::SubFOp>(shifted, rounder);
    const Value twice_r = Fma(n, Real(-2 * format_.ln2_low),
                              Fma(n, Real(-2 * format_.ln2_high), x));
    const Value root =
        b_.create<arith::MulFOp>(Series(twice_r), PowerOfTwo(shifted));
    return b_.create<arith::MulFOp>(root, root);
  }

 private:
  Value Constant(mlir::TypedAttr value) {
    if (auto vector = llvm::dyn_cast<mlir::VectorType>(type_)) {
      value =
          mlir::DenseElementsAttr::get(vector.clone(value.getType()), value);
    }
    return b_.create<arith::ConstantOp>(value);
  }

  Value Real(double value) {
    return Constant(b_.getFloatAttr(element_, value));
  }
  Value Integer(int64_t value) {
    return Constant(b_.getIntegerAttr(b_.getIntegerType(bits_), value));
  }
  Value Fma(Value a, Value b, Value c) {
    return b_.create<mlir::math::FmaOp>(a, b, c);
  }
  Value Select(arith::CmpFPredicate test, Value a, Value b) {
    return b_.create<arith::SelectOp>(b_.create<arith::CmpFOp>(test, a, b), a,
                                      b);
  }

  // The halving is left to the coefficients.
  Value Series(Value twice_r) {
    Value series;
    int power = static_cast<int>(format_.fit.size()) + 1;
    for (double coefficient : format_.fit) {
      const Value term = Real(std::ldexp(coefficient, -power--));
      series = series ? Fma(series, twice_r, term) : term;
    }
    return Fma(Fma(series, twice_r, Real(0.5)), twice_r, Real(1));
  }

  Value PowerOfTwo(Value shifted) {
    const Value shift = Integer(format_.fraction_bits);
    const Value bits = b_.create<arith::BitcastOp>(shift.getType(), shifted);
    return b_.create<arith::BitcastOp>(type_,
                                       b_.create<arith::ShLIOp>(bits, shift));
  }

  mlir::ImplicitLocOpBuilder& b_;
  const mlir::Type type_, element_;
  const unsigned bits_;
  const Format& format_;
};

}  // namespace

Value EmitExp(mlir::ImplicitLocOpBuilder& b, Value x) {
  return Exponential(b, x.getType()).Emit(x);
}

}  // namespace tarry
