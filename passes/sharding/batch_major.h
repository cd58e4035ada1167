// Makes the batch the outer factor of flattened rows, since a dimension can be
// split only along that. PyTorch's MultiheadAttention puts positions first.
//
//   before   r = reshape x                [positions, batch, k] to [rows, k]
//            y = reshape (dot r, w)       [rows, n] to [positions, batch, n]
//   after    r = reshape (transpose x)    [batch, positions, k] to [rows, k]
//            y = transpose (reshape (dot r, w))

#ifndef TARRY_PASSES_SHARDING_BATCH_MAJOR_H_
#define TARRY_PASSES_SHARDING_BATCH_MAJOR_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

// Rows are reordered only if nothing between their flattening and their
// unflattening depends on their order. `function` must be simplified, and stays
// so.
void MakeBatchMajor(mlir::func::FuncOp function, const PassOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_SHARDING_BATCH_MAJOR_H_
