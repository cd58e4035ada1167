// Groups primitives into kernels.
//
//   before   e = map exp x
//            s = reduce add e {dims = [1]}
//            r = map div e, (reindex s)
//   after    r = fusion x { the same three ops }      only r is stored

#ifndef TARRY_PASSES_FUSION_FUSION_H_
#define TARRY_PASSES_FUSION_FUSION_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

// Afterwards `function` holds only fusions, calls, collectives, and reshapes of
// stored values, in an order that respects their dependences and keeps the
// collectives' order. The same value may be returned twice, and an argument may
// be returned.
//
// The result never needs much more memory than with no fusion at all: see
// plan.h.
void Fuse(mlir::func::FuncOp function, const PassOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_FUSION_H_
