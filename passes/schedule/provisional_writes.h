// Keeps a small write to a large argument in place, even though a check or a
// collective depends on it, as on a static cache of keys. The commit rule would
// otherwise have the whole argument copied.
//
//   before   c2 = scatter c, new        returned, with c as its donor
//            y = call "attention" q, c2
//            check y
//   after    old = gather c
//            c1 = scatter c, new        provisional
//            y = call "attention" q, c1
//            c0 = scatter c1, old       undoes it
//            check y
//            c2 = scatter c0, new
//
// All three writes use the memory of c, which has its old value at every
// barrier.

#ifndef TARRY_PASSES_SCHEDULE_PROVISIONAL_WRITES_H_
#define TARRY_PASSES_SCHEDULE_PROVISIONAL_WRITES_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

// `function` has been through `Fuse`.
void MakeWritesProvisional(mlir::func::FuncOp function,
                           const PassOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_SCHEDULE_PROVISIONAL_WRITES_H_
