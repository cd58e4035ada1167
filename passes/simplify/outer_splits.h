// Makes the parts that collectives send and receive contiguous.
//
// NCCL takes no strides, so the runtime would pack each part of an inner
// dimension with a launch of its own, in a workspace. Transposes instead fuse
// with their neighbours or become a library's strides, lie in the memory plan,
// and leave the collective free to overlap other steps.
//
//   before   y = all_gather x {dim = 1}
//   after    y = transpose (all_gather (transpose x) {dim = 0})

#ifndef TARRY_PASSES_SIMPLIFY_OUTER_SPLITS_H_
#define TARRY_PASSES_SIMPLIFY_OUTER_SPLITS_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

void MakeSplitsOutermost(mlir::func::FuncOp function,
                         const PassOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_SIMPLIFY_OUTER_SPLITS_H_
