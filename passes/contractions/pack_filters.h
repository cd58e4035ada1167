// Packs the invariant filters of a CPU's f32 convolutions, and fuses their
// epilogues. Hoisting then moves the packing out of the graph.
//
//   before   y = call "convolution" x, w
//            r = map max (map add y, (reindex bias)), 0
//   after    p = call "convolution.pack_filter" w
//            r = call "convolution.packed" x, p, bias {activation = clamp}

#ifndef TARRY_PASSES_CONTRACTIONS_PACK_FILTERS_H_
#define TARRY_PASSES_CONTRACTIONS_PACK_FILTERS_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// It follows `SelectRoutines`. support/packed_convolution.h has the routines.
void PackFilters(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_PACK_FILTERS_H_
