// Makes a sum of float16 or bfloat16 products round only once, even if it has a
// bias, or is computed in parts on several devices or in blocks.
//
// `KeepUnrounded` rewrites each part in plain primitives, which all passes
// handle. Just before fusion, `SelectRoutines` restores the half operands:
//
//   as written   r = dot a, b : (bf16, bf16) -> bf16
//   unrounded    r = dot convert(a), convert(b) {allow_tf32} -> f32
//   as a call    r = call "matmul" a, b : (bf16, bf16) -> f32

#ifndef TARRY_PASSES_CONTRACTIONS_HALF_PRODUCTS_H_
#define TARRY_PASSES_CONTRACTIONS_HALF_PRODUCTS_H_

#include "ir/dialect.h"
#include "mlir/IR/Value.h"

namespace tarry {

// Converts the operands of a dot, convolution or reduction to f32.
void WidenOperands(mlir::Operation* op);

// If `part` is a half-precision dot, convolution or reduction, makes it compute
// and return f32. `part` must have no uses yet. Returns `part`.
mlir::Value KeepUnrounded(mlir::Value part);

// Given a view of a widened half tensor, returns that view of the half tensor.
mlir::Value Narrowed(mlir::Value value);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_HALF_PRODUCTS_H_
