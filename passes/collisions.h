// Settles which update stays where a scatter replaces one element with several.
//
// On a GPU that is a race, which each device and each run may decide in its own
// way. So all the updates of an element first take the value of the last one:
//
//   before   r = scatter replace x, u, at
//   after    last = scatter max 0, iota, at
//            r = scatter replace x, u[last[at]], at

#ifndef TARRY_PASSES_COLLISIONS_H_
#define TARRY_PASSES_COLLISIONS_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

void ResolveCollisions(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_COLLISIONS_H_
