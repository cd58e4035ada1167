// Makes a `replace` scatter deterministic when several updates hit one element.
//
// Where `DeviceModel::scatters_race`, each device and each run may keep a
// different update. So all updates of an element first take the last's value:
//
//   before   r = scatter replace x, u, at
//   after    last = scatter max 0, iota, at
//            r = scatter replace x, u[last[at]], at

#ifndef TARRY_PASSES_SIMPLIFY_COLLISIONS_H_
#define TARRY_PASSES_SIMPLIFY_COLLISIONS_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

void ResolveCollisions(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_SIMPLIFY_COLLISIONS_H_
