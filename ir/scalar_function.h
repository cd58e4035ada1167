// The arity, types and cost of each scalar function.

#ifndef TARRY_IR_SCALAR_FUNCTION_H_
#define TARRY_IR_SCALAR_FUNCTION_H_

#include <cstdint>

#include "ir/dialect.h"

namespace tarry {

struct ScalarSignature {
  enum class Types : uint8_t {
    kSame,        // Operands and result of any one type.
    kFloat,       // The same, but a float.
    kInteger,     // The same, but an integer or i1.
    kComparison,  // Operands of one type; the result is i1.
    kConversion,  // Any operand and result.
    kSelection,   // An i1, then as kSame.
  };

  int arity;
  Types types;
  int cost;  // Roughly, in vector instructions.
};

ScalarSignature SignatureOf(ScalarFunction function);

inline bool IsPhilox(ScalarFunction function) {
  return function == ScalarFunction::kPhilox ||
         function == ScalarFunction::kPhilox16;
}

// The binary function of a combiner other than `replace`.
ScalarFunction FunctionOf(Combiner combiner);

// The identity element of a combiner other than `replace`.
mlir::TypedAttr IdentityOf(Combiner combiner, mlir::Type element);

}  // namespace tarry

#endif  // TARRY_IR_SCALAR_FUNCTION_H_
