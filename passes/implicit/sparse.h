// Carries a few updates of a large value past the linear ops that follow them.
//
//   sum(scatter(dense, u, at) * k)  =  sum(dense * k) + sum(u * gather(k, at))

#ifndef TARRY_PASSES_IMPLICIT_SPARSE_H_
#define TARRY_PASSES_IMPLICIT_SPARSE_H_

#include "ir/dialect.h"
#include "passes/graph_builder.h"

namespace tarry {

// Returns whether anything changed. Either way it may leave dead code.
bool CarrySparseUpdates(mlir::Block& block);

// The position of each update along each dimension of the result.
llvm::SmallVector<mlir::Value> IndicesOf(ScatterOp op, GraphBuilder& b);

}  // namespace tarry

#endif  // TARRY_PASSES_IMPLICIT_SPARSE_H_
