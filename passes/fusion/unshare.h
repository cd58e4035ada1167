// Gives gathers and scatters their own copies of the operands that are cheaper
// to repeat than to store.
//
//   before   z = constant 0              i = check x
//            a = scatter z, u, i         b = scatter z, v, i
//   after    z1 = constant 0             i1 = check x
//            z2 = constant 0             i2 = check x
//            a = scatter z1, u, i1       b = scatter z2, v, i2
//
// Each scatter then fills its memory instead of copying `z`, and checks its
// index as it reads it.

#ifndef TARRY_PASSES_FUSION_UNSHARE_H_
#define TARRY_PASSES_FUSION_UNSHARE_H_

#include "ir/dialect.h"

namespace tarry {

// The check that the kernel of `op` can run too, or null. `op` must be a gather
// or a scatter with one index, which is large and is not broadcast.
CheckOp OwnCheckOf(mlir::Operation* op);

void Unshare(mlir::Block& block);

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_UNSHARE_H_
