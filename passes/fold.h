// Scalar functions of constants.

#ifndef TARRY_PASSES_FOLD_H_
#define TARRY_PASSES_FOLD_H_

#include <cstdint>

#include "ir/dialect.h"

namespace tarry {

// The value of an integer or i1 element.
int64_t IntegerOf(mlir::TypedAttr element);

// The value of any element, rounded if it is a very large integer.
double NumberOf(mlir::TypedAttr element);

// Applies `function` if every device would give this very result; else null.
mlir::TypedAttr Fold(ScalarFunction function,
                     llvm::ArrayRef<mlir::TypedAttr> operands,
                     mlir::Type result);

}  // namespace tarry

#endif  // TARRY_PASSES_FOLD_H_
