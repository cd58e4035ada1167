// Expands the dots and convolutions that no library accepts into maps and
// reductions. When optimising, it also expands thin dots that are faster fused.
//
//   before   r = dot x, y : [m, k] times [k, 1]
//   after    r = reduce add (map mul (reindex x), (reindex y)) along k

#ifndef TARRY_PASSES_CONTRACTIONS_EXPAND_H_
#define TARRY_PASSES_CONTRACTIONS_EXPAND_H_

#include "ir/graph_builder.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

// Widens each half-precision dot and convolution that a library accepts only as
// f32. If no library accepts the op, it becomes a reduction of products, which
// fuses into one kernel. `function` must be simplified.
void ExpandContractions(mlir::func::FuncOp function,
                        const PassOptions& options);

// Two expansions of a dot. `SumOfOuterProducts` suits a short k: it is
// elementwise, so it fuses freely. `SumOfProducts` returns f32 for half types.
mlir::Value SumOfOuterProducts(mlir::Value lhs, mlir::Value rhs,
                               GraphBuilder& b);
mlir::Value SumOfProducts(mlir::Value lhs, mlir::Value rhs, GraphBuilder& b);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_EXPAND_H_
