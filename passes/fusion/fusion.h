// Groups primitives into kernels.

#ifndef TARRY_PASSES_FUSION_FUSION_H_
#define TARRY_PASSES_FUSION_FUSION_H_

#include <cstdint>

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

struct FusionOptions {
  // Otherwise each primitive gets a kernel of its own, which only reads through
  // constants, data movement and implicit values.
  bool optimize = true;
  bool gpu = false;
  // See support/recompute.h.
  int64_t storable_bytes = INT64_MAX;
  // Fuses nothing that would keep large temporaries alive for longer. `Fuse`
  // turns this on where it is needed.
  bool short_lives = false;
};

// Afterwards `function` holds only fusions, dots, convolutions, collectives,
// and views of stored values, in an order that respects their dependences and
// keeps the collectives' order. A view is a reshape, or a chain of reshapes and
// reindexes into a dot that its library can read by strides: see ir/strided.h.
// The same value may be returned twice, and an argument may be returned.
//
// The result never needs much more memory than with no fusion at all: see
// plan.h.
void Fuse(mlir::func::FuncOp function, const FusionOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_FUSION_H_
