// Turns the f32 convolutions that treat each pixel alone into dots, and so
// their gradients too.
//
//   before   y = convolution x, w        x is [n, h, w, c], w is [f, c, 1, 1]
//   after    y = reshape (dot (reshape x), (reindex w))    [n * h * w, c] [c,
//   f]

#ifndef TARRY_PASSES_CONTRACTIONS_POINTWISE_H_
#define TARRY_PASSES_CONTRACTIONS_POINTWISE_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// As above. It follows `AssignLayouts`.
void MultiplyPointwise(mlir::func::FuncOp function);

// Precedes `AssignLayouts`. If no other convolution needs channels-last values,
// it spares their transposes by a dot for each image: [f, c] times [c, h * w].
void MultiplyChannelsFirst(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_POINTWISE_H_
