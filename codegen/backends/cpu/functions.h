// Inline code for the float functions that are no single instruction.
//
// It is the same for a scalar and for each lane of a vector, so an expression
// gives the same bits in every kernel.

#ifndef TARRY_CODEGEN_BACKENDS_CPU_FUNCTIONS_H_
#define TARRY_CODEGEN_BACKENDS_CPU_FUNCTIONS_H_

#include "ir/dialect.h"
#include "mlir/IR/Builders.h"

namespace tarry {

struct InlineFunction {
  // Null if the function has no inline code for its type.
  mlir::Value result;
  // Whether the code gives NaN for some unusual arguments, such as huge angles,
  // for which libm has the true result.
  bool is_partial = false;
};

// `x` are of f32 or f64, or vectors of one of those.
InlineFunction EmitInline(mlir::ImplicitLocOpBuilder& b,
                          ScalarFunction function, mlir::ValueRange x);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CPU_FUNCTIONS_H_
