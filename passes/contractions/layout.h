// Chooses the order in which each value's dimensions are stored.
//
//   before   a = convolution x, w      all three as [batch, channels, h, w]
//            r = map max a, 0
//   after    a = convolution x', w     x' is x transposed to channels-last
//            b = map max a, 0
//            r = reindex b             the transpose has sunk past the map

#ifndef TARRY_PASSES_CONTRACTIONS_LAYOUT_H_
#define TARRY_PASSES_CONTRACTIONS_LAYOUT_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

// Makes every convolution channels-last, as its routine requires, and the
// values between convolutions too. Arguments and results keep their layouts.
// `function` must be simplified, and stays so.
void AssignLayouts(mlir::func::FuncOp function, const PassOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_LAYOUT_H_
