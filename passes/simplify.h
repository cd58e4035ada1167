// Algebraic simplification, with common and dead code removed.

#ifndef TARRY_PASSES_SIMPLIFY_H_
#define TARRY_PASSES_SIMPLIFY_H_

#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/graph_builder.h"

namespace tarry {

// Rewrites an unfused graph in one forward walk. Afterwards only collectives
// and the return have empty operands. Collectives keep their order.
void Simplify(mlir::func::FuncOp function);

// Gives a replacement for the result of `op`, or null. The ops before `op` are
// already simplified, and so is whatever `builder` creates.
using Rule =
    llvm::function_ref<mlir::Value(mlir::Operation* op, GraphBuilder& builder)>;

// The same walk, which first offers `rule` each of the graph's primitives that
// has no empty operand or result.
void Simplify(mlir::func::FuncOp function, Rule rule);

}  // namespace tarry

#endif  // TARRY_PASSES_SIMPLIFY_H_
