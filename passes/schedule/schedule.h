// Decides the order in which a fused function runs, and its donations.

#ifndef TARRY_PASSES_SCHEDULE_SCHEDULE_H_
#define TARRY_PASSES_SCHEDULE_SCHEDULE_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/schedule/storage.h"

namespace tarry {

// Reorders `function`, which has been through `Fuse`, for low peak memory.
// Checks and collectives keep their order.
//
// Afterwards a result has a donor only if it is that argument itself, or if it
// comes from a fusion that may overwrite the donor, and that follows every
// other reader of the donor, every check and every collective. No argument is
// donated twice, and no value has two donors.
void Schedule(mlir::func::FuncOp function, MayShare may_share);

}  // namespace tarry

#endif  // TARRY_PASSES_SCHEDULE_SCHEDULE_H_
