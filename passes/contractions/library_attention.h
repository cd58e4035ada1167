// Offers attention to the device's library, which tuning then times against the
// generated kernels. An offered call has the flag `library`.
//
//   before   o, l   = call "attention" q, k, v, s
//            dq     = call "attention.query_gradient" q, k, v, s, do, l, delta
//            dk, dv = call "attention.key_gradients" q, k, v, s, do, l, delta
//   after    o, l   = call "attention" q, k, v, s {library}
//            dq, dk, dv = call "attention.gradients"
//                             q, k, v, s, do, l, delta, o {library}
//
// The library gives all three gradients at once, and derives delta from the
// output, which becomes a last operand. Its logsumexp is the same as the
// generated kernels', so the two passes are tuned apart.

#ifndef TARRY_PASSES_CONTRACTIONS_LIBRARY_ATTENTION_H_
#define TARRY_PASSES_CONTRACTIONS_LIBRARY_ATTENTION_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// It runs after `MarkTunable`, and takes large tunable calls in half types,
// with neither a bias nor dropout.
void OfferAttention(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_LIBRARY_ATTENTION_H_
