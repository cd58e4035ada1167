// Constant folding of scalar functions.

#include <algorithm>
#include <cmath>
#include <optional>

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/APSInt.h"
#include "passes/simplify/rules.h"

namespace tarry {
namespace {

using ::llvm::APFloat;
using ::mlir::TypedAttr;
using enum ScalarFunction;

bool IsUnsigned(mlir::Type type) {
  return type.isUnsignedInteger() || type.isInteger(1);
}

TypedAttr Wrapped(mlir::Type type, uint64_t bits) {
  return mlir::IntegerAttr::get(
      type, llvm::APInt(64, bits).trunc(type.getIntOrFloatBitWidth()));
}

TypedAttr Converted(TypedAttr operand, mlir::Type result) {
  if (result.isInteger(1)) return Wrapped(result, NumberOf(operand) != 0);
  auto real = llvm::dyn_cast<mlir::FloatAttr>(operand);
  if (auto type = llvm::dyn_cast<mlir::FloatType>(result)) {
    if (real) return mlir::FloatAttr::get(type, real.getValueAsDouble());
    APFloat value(type.getFloatSemantics());
    value.convertFromAPInt(llvm::APInt(64, IntegerOf(operand)),
                           /*IsSigned=*/true, APFloat::rmNearestTiesToEven);
    return mlir::FloatAttr::get(type, value);
  }
  if (!real) return Wrapped(result, IntegerOf(operand));
  llvm::APSInt value(result.getIntOrFloatBitWidth(), IsUnsigned(result));
  bool exact = false;
  if (real.getValue().convertToInteger(value, APFloat::rmTowardZero, &exact) ==
      APFloat::opInvalidOp) {
    return nullptr;
  }
  return mlir::IntegerAttr::get(result, value);
}

// clang-format off
template <typename Number>
std::optional<bool> Compare(ScalarFunction function, Number a, Number b) {
  switch (function) {
    case kEq: return a == b;
    case kNe: return a != b;
    case kLt: return a < b;
    case kLe: return a <= b;
    default:  return std::nullopt;
  }
}

std::optional<double> Compute(ScalarFunction function, double a, double b) {
  switch (function) {
    case kNeg:   return -a;
    case kAbs:   return std::abs(a);
    case kFloor: return std::floor(a);
    case kCeil:  return std::ceil(a);
    case kTrunc: return std::trunc(a);
    case kSqrt:  return std::sqrt(a);
    case kAdd:   return a + b;
    case kSub:   return a - b;
    case kMul:   return a * b;
    case kDiv:   return a / b;
    case kMin:   return std::isnan(b) ? b : std::min(a, b);
    case kMax:   return std::isnan(b) ? b : std::max(a, b);
    default:     return std::nullopt;
  }
}

std::optional<uint64_t> Compute(ScalarFunction function, int64_t a, int64_t b) {
  const uint64_t x = a, y = b;  // These wrap around.
  switch (function) {
    case kNeg: return -x;
    case kNot: return ~x;
    case kAdd: return x + y;
    case kSub: return x - y;
    case kMul: return x * y;
    case kMin: return std::min(a, b);
    case kMax: return std::max(a, b);
    case kAnd: return x & y;
    case kOr:  return x | y;
    case kXor: return x ^ y;
    default:   return std::nullopt;
  }
}
// clang-format on

}  // namespace

int64_t IntegerOf(TypedAttr element) {
  const llvm::APInt value = llvm::cast<mlir::IntegerAttr>(element).getValue();
  return IsUnsigned(element.getType())
             ? static_cast<int64_t>(value.getZExtValue())
             : value.getSExtValue();
}

double NumberOf(TypedAttr element) {
  auto real = llvm::dyn_cast<mlir::FloatAttr>(element);
  return real ? real.getValueAsDouble()
              : static_cast<double>(IntegerOf(element));
}

TypedAttr Fold(ScalarFunction function, llvm::ArrayRef<TypedAttr> operands,
               mlir::Type result) {
  const TypedAttr a = operands.front(), b = operands.back();
  if (function == kConvert) return Converted(a, result);
  if (operands.size() > 2) return nullptr;
  if (llvm::isa<mlir::FloatAttr>(a)) {
    const double x = NumberOf(a), y = NumberOf(b);
    if (auto truth = Compare(function, x, y)) return Wrapped(result, *truth);
    const std::optional<double> value = Compute(function, x, y);
    return value ? mlir::FloatAttr::get(result, *value) : TypedAttr();
  }
  const int64_t x = IntegerOf(a), y = IntegerOf(b);
  if (auto truth = Compare(function, x, y)) return Wrapped(result, *truth);
  if (result.isInteger(1) && function == kAdd) function = kOr;
  const std::optional<uint64_t> value = Compute(function, x, y);
  return value ? Wrapped(result, *value) : nullptr;
}

}  // namespace tarry
