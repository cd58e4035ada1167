// Folds invariant scales and shifts of each channel, such as those of a batch
// norm in inference, into the invariant weight of a product, and into one bias.
// Hoisting then takes the new weight and the bias out of the graph.
//
//   before   p = convolution x, w
//            r = (p - mean) * gain + shift
//   after    p = convolution x, w * gain
//            r = p + (shift - mean * gain)
//
// The weight is rounded once more, and the product fewer times. That is as
// accurate only in the type that the sum is made in. So a weight of a half type
// is left alone, unless it is scaled on its way from f32 to bf16.

#ifndef TARRY_PASSES_SIMPLIFY_CHANNEL_SCALES_H_
#define TARRY_PASSES_SIMPLIFY_CHANNEL_SCALES_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

void FoldChannelScales(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_SIMPLIFY_CHANNEL_SCALES_H_
