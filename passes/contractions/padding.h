// Pads a dot whose rows have an odd length, since tensor cores run at full
// speed only on aligned rows. The operands are padded with zeros, by the
// kernels that compute them. The maps and reductions after the dot work on the
// padded result, so that it reaches the next dot with no copy. Their padding
// holds any values, which are replaced before anything sums them.
//
//   before   p = dot x, w                 : [m, 10]
//            e = map exp p
//            r = dot e, v
//   after    p = dot x, (update_slice 0, w)     : [m, 16]
//            e = map select (iota < 10), (map exp p), 0
//            r = dot e, (update_slice 0, v)

#ifndef TARRY_PASSES_CONTRACTIONS_PADDING_H_
#define TARRY_PASSES_CONTRACTIONS_PADDING_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

// Leaves a dot alone if copying its operands would take longer than it saves.
void PadDots(mlir::func::FuncOp function, const PassOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_PADDING_H_
