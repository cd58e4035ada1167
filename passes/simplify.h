// Algebraic simplification, with common and dead code removed.

#ifndef TARRY_PASSES_SIMPLIFY_H_
#define TARRY_PASSES_SIMPLIFY_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// Rewrites an unfused graph in one forward walk. Afterwards the only empty
// values in use are arguments, constants and what collectives give, and only
// collectives, `place` and the return use them. Collectives keep their order.
void Simplify(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_SIMPLIFY_H_
