// Packs the right operand of a CPU's matmul into the panels of
// support/routines.h, if it is invariant or many dots share it. Ordinary ops do
// this, so hoisting moves them out of the graph.
//
//   before   r = dot x, w                      w is [k, 32]
//   after    p = reindex (reshape w)           p is [2, k, 16]
//            r = call "matmul.packed" x, p

#ifndef TARRY_PASSES_CONTRACTIONS_PACKING_H_
#define TARRY_PASSES_CONTRACTIONS_PACKING_H_

#include "ir/graph_builder.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

void PackOperands(mlir::func::FuncOp function);

// The panels of `matrix`, which may have batch dimensions.
mlir::Value PackPanels(mlir::Value matrix, GraphBuilder& b);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_PACKING_H_
