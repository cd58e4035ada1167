// Computes a large value a block at a time, where a library produces or reads
// it, so that it cannot be fused into its readers.
//
//   before   k = map exp (dot x, y)        [n, n], too large to store
//            r = dot k, v
//   after    r0 = dot (map exp (dot x[:b], y)), v
//            r1 = dot (map exp (dot x[b:], y)), v
//            r = concatenate r0, r1

#ifndef TARRY_PASSES_RECOMPUTE_BLOCKS_H_
#define TARRY_PASSES_RECOMPUTE_BLOCKS_H_

#include <cstdint>

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// If such a value exceeds `storable_bytes`, or is large and cheap to compute,
// each reader recomputes it a block at a time. A reader of a few elements
// computes only those, unless they are compared with the value. Returns the
// most blocks for any reader, or 0. Simplifying afterwards would undo this.
int64_t WorkInBlocks(mlir::func::FuncOp function, int64_t storable_bytes);

}  // namespace tarry

#endif  // TARRY_PASSES_RECOMPUTE_BLOCKS_H_
