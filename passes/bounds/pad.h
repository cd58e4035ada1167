// Pads a graph to bounds on its sizes, so that one executable serves all sizes
// up to them. symbols.h says how the graph names its sizes.
//
//   %x : [n = 5, 8]                 %x : [16, 8], %n : i64
//   %e = exp %x                     %e = exp %x
//   %s = reduce add %e {dims = 0}   %m = select (iota < %n), %e, 0
//                                   %s = reduce add %m {dims = 0}
//
// The padding of the arguments and the results holds zeros. Elsewhere it may
// hold anything, so it is masked wherever an op would mix it with valid
// elements. Every size must be at least 1.

#ifndef TARRY_PASSES_BOUNDS_PAD_H_
#define TARRY_PASSES_BOUNDS_PAD_H_

#include "absl/status/status.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// With `appends`, a result that extends an argument, as a cache does that grows
// by concatenation, takes that argument as its donor. The error is
// Unimplemented, and names an op that cannot be padded.
absl::Status PadToBounds(mlir::func::FuncOp function, bool appends);

}  // namespace tarry

#endif  // TARRY_PASSES_BOUNDS_PAD_H_
