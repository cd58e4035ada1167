// Horizontal fusion: identical updates of many small tensors, as in an
// optimizer, share one launch.
//
//   before   a2 = fusion a, g
//            y  = call "matmul" x, v
//            b2 = fusion b, h
//   after    y  = call "matmul" x, v
//            a2 = fusion a, g
//            b2 = fusion b, h {tarry.joins_previous}

#ifndef TARRY_CODEGEN_PROGRAM_HORIZONTAL_FUSION_H_
#define TARRY_CODEGEN_PROGRAM_HORIZONTAL_FUSION_H_

#include "codegen/program/fusion_code.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// Moves such fusions to the end of a scheduled function, group by group.
// `code_of` gives null for a fusion that computes nothing.
void FuseHorizontally(mlir::func::FuncOp function,
                      llvm::function_ref<const FusionCode*(FusionOp)> code_of);

// Gives each fusion a launch of its own again, and leaves it where it is.
void SplitHorizontalFusions(mlir::func::FuncOp function);

// Whether `op` runs at the same time as the fusion before it.
bool JoinsPrevious(mlir::Operation* op);

}  // namespace tarry

#endif  // TARRY_CODEGEN_PROGRAM_HORIZONTAL_FUSION_H_
