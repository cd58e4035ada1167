#include "ir/scalar_function.h"

#include "ir/graph_builder.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/APSInt.h"

namespace tarry {

ScalarSignature SignatureOf(ScalarFunction function) {
  using enum ScalarFunction;
  using enum ScalarSignature::Types;
  // clang-format off
  switch (function) {
    case kConvert: case kBitcast:                     return {1, kConversion, 1};
    case kNeg: case kAbs:                             return {1, kSame, 1};
    case kNot:                                        return {1, kInteger, 1};
    case kFloor: case kCeil: case kTrunc: case kRound: return {1, kFloat, 1};
    case kSqrt: case kRsqrt:                          return {1, kFloat, 10};
    case kExp: case kExpm1: case kLog: case kLog1p:
    case kSin: case kCos: case kTanh: case kErf:      return {1, kFloat, 20};
    case kTan: case kAsin: case kAcos: case kAtan:
    case kSinh: case kCosh: case kAsinh: case kAcosh:
    case kAtanh: case kErfc: case kLgamma:            return {1, kFloat, 100};
    case kAdd: case kSub: case kMul:
    case kMin: case kMax:                             return {2, kSame, 1};
    case kDiv: case kRem:                             return {2, kSame, 8};
    case kPow:                                        return {2, kSame, 100};
    case kAtan2:                                      return {2, kFloat, 100};
    case kAnd: case kOr: case kXor:
    case kShl: case kShr:                             return {2, kInteger, 1};
    case kEq: case kNe: case kLt: case kLe:           return {2, kComparison, 1};
    case kSelect:                                     return {3, kSelection, 1};
    case kFma:                                        return {3, kFloat, 1};
    case kPhilox:                                     return {3, kInteger, 100};
    // A vector's lanes share one call.
    case kPhilox16:                                   return {3, kInteger, 12};
  }
  // clang-format on
  llvm_unreachable("unknown scalar function");
}

ScalarFunction FunctionOf(Combiner combiner) {
  switch (combiner) {
    case Combiner::kAdd:
      return ScalarFunction::kAdd;
    case Combiner::kMul:
      return ScalarFunction::kMul;
    case Combiner::kMin:
      return ScalarFunction::kMin;
    case Combiner::kMax:
      return ScalarFunction::kMax;
    case Combiner::kReplace:
      break;
  }
  llvm_unreachable("`replace` is no function");
}

mlir::TypedAttr IdentityOf(Combiner combiner, mlir::Type element) {
  if (combiner == Combiner::kAdd) return NumberAttr(element, 0);
  if (combiner == Combiner::kMul) return NumberAttr(element, 1);
  const bool lowest = combiner == Combiner::kMax;
  if (auto real = llvm::dyn_cast<mlir::FloatType>(element)) {
    return mlir::FloatAttr::get(
        element, llvm::APFloat::getInf(real.getFloatSemantics(), lowest));
  }
  const unsigned width = element.getIntOrFloatBitWidth();
  const bool is_unsigned = element.isUnsignedInteger() || width == 1;
  const llvm::APInt value = lowest
                                ? llvm::APSInt::getMinValue(width, is_unsigned)
                                : llvm::APSInt::getMaxValue(width, is_unsigned);
  return mlir::IntegerAttr::get(element, value);
}

}  // namespace tarry
