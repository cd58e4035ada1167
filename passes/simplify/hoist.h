// Moves work on invariant values out of a graph. Each value that is hoisted
// gets a function of its own, its derivation, and becomes an argument. The
// runtime runs that function only when the function's arguments are new.
//
//   before   func main(x, w {invariant})
//              h = map convert w
//              r = call "matmul" x, h
//   after    func main(x, w {invariant}, h {derived = derivation(w)})
//              r = call "matmul" x, h
//            func derivation(w)
//              return map convert w
//
// A hoisted value holds memory between executions, so it must save work that no
// kernel could do on its way to something else. It is one of these:
// - An operand of a library call.
// - Elementwise work that is then broadcast, such as the gain of a batch norm.
// - What a sort, scan, scatter or reduction makes of integers, such as the
//   degrees of the nodes in a list of edges.
//
// It is never much larger than the arguments that it comes from. And it always
// serves work that stays: a graph's results are computed in every execution.

#ifndef TARRY_PASSES_SIMPLIFY_HOIST_H_
#define TARRY_PASSES_SIMPLIFY_HOIST_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// The new arguments follow all others, and the derivations follow `function` in
// its module. Equal derivations are one function. `function` is not yet fused.
void HoistInvariants(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_SIMPLIFY_HOIST_H_
