// For a large value that a kernel cannot compute on the way, because it comes
// from a library or goes to one.

#ifndef TARRY_PASSES_IMPLICIT_BLOCKS_H_
#define TARRY_PASSES_IMPLICIT_BLOCKS_H_

#include <cstdint>

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// If such a value has more than `storable_bytes`, or is large and not dear
// enough to be worth its memory, each reader makes it anew, a block at a time.
// A reader of a few elements makes only those, unless they
// are compared with the value. Returns the most blocks that a
// reader takes, or 0. Simplifying afterwards would undo this.
int64_t WorkInBlocks(mlir::func::FuncOp function, int64_t storable_bytes);

}  // namespace tarry

#endif  // TARRY_PASSES_IMPLICIT_BLOCKS_H_
