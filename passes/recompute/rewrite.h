// Rewrites the ops that would force an implicit value into memory.
//
//   before   k = dot x, y                  [n, 2] times [2, n], a library call
//   after    k = map fma x[:, 1], y[1], (map fma x[:, 0], y[0], 0)

#ifndef TARRY_PASSES_RECOMPUTE_REWRITE_H_
#define TARRY_PASSES_RECOMPUTE_REWRITE_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// Whether any value is far larger than its sources.
bool HasExpansions(mlir::func::FuncOp function);

// Where the result is such a value, a short dot becomes multiply-adds, and a
// write to the diagonal or a scatter of a few updates becomes selects. A full
// reduction of such a value is done row by row. `function` must be simplified,
// and stays so.
void KeepImplicit(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_RECOMPUTE_REWRITE_H_
