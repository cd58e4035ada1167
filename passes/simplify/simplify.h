// Algebraic simplification, with common and dead code removed. Every rewrite is
// exact, or no less accurate, on all inputs.
//
//   before   a = reindex x {dims = [1, 0]}
//            b = reindex a {dims = [1, 0]}
//            r = map mul b, 1
//   after    r is x

#ifndef TARRY_PASSES_SIMPLIFY_SIMPLIFY_H_
#define TARRY_PASSES_SIMPLIFY_SIMPLIFY_H_

#include "ir/graph_builder.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// Gives a replacement for the result of `op`, or null. The ops before `op` are
// already simplified, and so is whatever `builder` creates.
using Rule =
    llvm::function_ref<mlir::Value(mlir::Operation* op, GraphBuilder& builder)>;

// Rewrites an unfused graph in one forward walk. Afterwards only collectives
// and the return have empty operands. Collectives keep their order.
// Tries `rule` first, if given, on each original primitive that is not a call
// and has no empty operand or result.
void Simplify(mlir::func::FuncOp function, Rule rule = nullptr);

}  // namespace tarry

#endif  // TARRY_PASSES_SIMPLIFY_SIMPLIFY_H_
