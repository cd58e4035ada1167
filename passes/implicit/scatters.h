// Forms of a scatter that need not store all of its result. Each gives exactly
// the scatter's values, since every element meets its updates in the same
// order.

#ifndef TARRY_PASSES_IMPLICIT_SCATTERS_H_
#define TARRY_PASSES_IMPLICIT_SCATTERS_H_

#include <cstdint>

#include "ir/dialect.h"
#include "passes/graph_builder.h"

namespace tarry {

// If two dimensions have the same index, scatters into the diagonal alone:
//
//   result[i, j] = i == j ? scatter(diagonal(x), u, at)[i] : x[i, j]
//
// Otherwise gives null.
mlir::Value WriteDiagonal(ScatterOp op, GraphBuilder& b);

// If only a few updates can meet in one element, tests each of them there:
//
//   result[i, j] = j == at[i] ? x[i, j] + u[i] : x[i, j]
//
// Otherwise gives null.
mlir::Value ScatterBySelections(ScatterOp op, GraphBuilder& b);

// Scatters into `block`, which is `region` of the input of `op`, and drops the
// updates that fall outside it. Along the indexed dimensions the region has no
// gaps or shifts. `update` and `indices` stand for those of `op`.
mlir::Value ScatterIntoBlock(ScatterOp op, mlir::Value block,
                             const Region& region, mlir::Value update,
                             llvm::SmallVector<mlir::Value> indices,
                             GraphBuilder& b);

// The i64 `number`, in the shape of `like`.
mlir::Value IndexLike(mlir::Value like, int64_t number, GraphBuilder& b);

// The position that `index` addresses in a dimension of `size`.
mlir::Value Clamped(mlir::Value index, int64_t size, GraphBuilder& b);

}  // namespace tarry

#endif  // TARRY_PASSES_IMPLICIT_SCATTERS_H_
