// Attention becomes either kernels of its own, or the formula that it stands
// for.

#ifndef TARRY_PASSES_ATTENTION_H_
#define TARRY_PASSES_ATTENTION_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// For a GPU, spells out in dots and exponentials each `attention` that can have
// no kernel: all of them, unless `has_kernels`. For a CPU, widens each to f32.
void ExpandAttention(mlir::func::FuncOp function, bool gpu, bool has_kernels);

// Turns the others into `fused_attention`s that read their operands where they
// lie. Only fusion may follow.
void FuseAttention(mlir::func::FuncOp function, bool gpu);

}  // namespace tarry

#endif  // TARRY_PASSES_ATTENTION_H_
