// exp(x) = 2^n exp(r), where n is x / ln 2 rounded, and r = x - n ln 2 is small
// enough for the Taylor series.

#include "codegen/cpu/exponential.h"

#include <cmath>
#include <cstdint>
#include <numbers>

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
  int degree;
  double limit;  // Beyond it, in either direction, the result is 0 or infinite.
  double ln2_high, ln2_low;
};

constexpr auto kLn2AsFloat = static_cast<double>(std::numbers::ln2_v<float>);
constexpr Format kSingle = {.fraction_bits = 23,
                            .bias = 127,
                            .degree = 7,
                            .limit = 110,
                            .ln2_high = kLn2AsFloat,
                            .ln2_low = std::numbers::ln2 - kLn2AsFloat};
constexpr Format kDouble = {.fraction_bits = 52,
                            .bias = 1023,
                            .degree = 13,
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
    // Adding this leaves n in the lowest bits, biased as for two exponents.
    const Value rounder =
        Real(std::ldexp(1.5, format_.fraction_bits) + 2 * format_.bias);
    const Value shifted = Fma(x, Real(std::numbers::log2e), rounder);
    const Value n = b_.create<arith::SubFOp>(shifted, rounder);
    const Value r =
        Fma(n, Real(-format_.ln2_low), Fma(n, Real(-format_.ln2_high), x));
    Value series = Real(1 / std::tgamma(format_.degree + 1));
    for (int k = format_.degree - 1; k >= 0; --k) {
      series = Fma(series, r, Real(1 / std::tgamma(k + 1)));
    }
    return Scale(series, shifted, x);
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
  Value Bits(Value x) {
    return b_.create<arith::BitcastOp>(Integer(0).getType(), x);
  }
  Value Fma(Value a, Value b, Value c) {
    return b_.create<mlir::math::FmaOp>(a, b, c);
  }
  Value Select(arith::CmpFPredicate test, Value a, Value b) {
    return b_.create<arith::SelectOp>(b_.create<arith::CmpFOp>(test, a, b), a,
                                      b);
  }

  // In two steps, since 2^n alone may be out of range. Only the second rounds.
  Value Scale(Value series, Value shifted, Value x) {
    const int half_range = format_.bias / 2;
    const Value second = b_.create<arith::SelectOp>(
        b_.create<arith::CmpIOp>(arith::CmpIPredicate::slt, Bits(x),
                                 Integer(0)),
        Real(std::ldexp(1, -half_range)), Real(std::ldexp(1, half_range)));
    const Value exponents =
        b_.create<arith::ShLIOp>(Bits(shifted), Integer(format_.fraction_bits));
    const Value first = b_.create<arith::BitcastOp>(
        type_, b_.create<arith::SubIOp>(exponents, Bits(second)));
    return b_.create<arith::MulFOp>(b_.create<arith::MulFOp>(series, first),
                                    second);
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
