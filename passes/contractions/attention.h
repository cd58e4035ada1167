// Lowers attention to calls of the device's routines or, where no routine
// accepts it, to its defining formula.
//
//   before     o = attention output q, k, v, scale
//              l = attention logsumexp q, k, v, scale
//   as a call  o, l = call "attention" q, k, v, scale
//   expanded   o = dot (softmax (scale * dot q, k')), v

#ifndef TARRY_PASSES_CONTRACTIONS_ATTENTION_H_
#define TARRY_PASSES_CONTRACTIONS_ATTENTION_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

// Pads, widens to f32 or expands each `attention` that no routine accepts as it
// is.
void ExpandAttention(mlir::func::FuncOp function, const PassOptions& options);

// Turns the remaining attention ops into calls. `SelectRoutines` calls this.
void CallAttention(mlir::func::FuncOp function, const AttentionModel& model);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_ATTENTION_H_
