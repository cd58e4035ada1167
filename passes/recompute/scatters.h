// Rewrites of a scatter that avoid storing its whole result. Each is exact,
// since every element receives its updates in the original order.

#ifndef TARRY_PASSES_RECOMPUTE_SCATTERS_H_
#define TARRY_PASSES_RECOMPUTE_SCATTERS_H_

#include <cstdint>

#include "ir/dialect.h"
#include "ir/graph_builder.h"

namespace tarry {

// If two dimensions have the same index, scatters into the diagonal alone:
//
//   result[i, j] = i == j ? scatter(diagonal(x), u, at)[i] : x[i, j]
//
// Otherwise gives null.
mlir::Value WriteDiagonal(ScatterOp op, GraphBuilder& b);

// If only a few updates can reach any one element, selects among them:
//
//   result[i, j] = j == at[i] ? x[i, j] + u[i] : x[i, j]
//
// Otherwise gives null.
mlir::Value ScatterBySelections(ScatterOp op, GraphBuilder& b);

// Scatters into `block`, which is `box` of the input of `op`, and drops the
// updates that fall outside it. Along the indexed dimensions the box has no
// gaps or shifts. `update` and `indices` stand for those of `op`.
mlir::Value ScatterIntoBlock(ScatterOp op, mlir::Value block, const Box& box,
                             mlir::Value update,
                             llvm::SmallVector<mlir::Value> indices,
                             GraphBuilder& b);

// The i64 `number`, in the shape of `like`.
mlir::Value IndexLike(mlir::Value like, int64_t number, GraphBuilder& b);

}  // namespace tarry

#endif  // TARRY_PASSES_RECOMPUTE_SCATTERS_H_
