// Rewrites what would force an implicit value into memory.

#ifndef TARRY_PASSES_IMPLICIT_REWRITE_H_
#define TARRY_PASSES_IMPLICIT_REWRITE_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// Whether any value is far larger than its sources.
bool HasExpansions(mlir::func::FuncOp function);

// Where they give such a value, a short dot becomes multiply-adds, and a write
// to the diagonal or a scatter of a few updates becomes selections. A reduction
// of all of such a value goes row by row. `function` has been simplified, and
// is again.
void KeepImplicit(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_IMPLICIT_REWRITE_H_
