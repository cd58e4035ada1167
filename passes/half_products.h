// Lets a sum of float16 or bfloat16 products round only once, though it has a
// bias, or is made in parts on several devices or in blocks.
//
// `KeepUnrounded` rewrites each part in plain primitives, which every pass
// knows. Just before fusion, `NarrowDotOperands` gives a library the halves:
//
//   as written      %r = dot %a, %b : (bf16, bf16) -> bf16
//   unrounded       %r = dot convert(%a), convert(%b) {allow_tf32} -> f32
//   narrowed        %r = dot %a, %b {tarry.wide_result} : (bf16, bf16) -> f32

#ifndef TARRY_PASSES_HALF_PRODUCTS_H_
#define TARRY_PASSES_HALF_PRODUCTS_H_

#include "ir/dialect.h"
#include "llvm/ADT/ArrayRef.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Value.h"

namespace tarry {

// Converts the operands of a dot, convolution or reduction to f32.
void WidenOperands(mlir::Operation* op);

// Makes the dot, convolution or reduction that gives `part` compute in f32 and
// give f32, if it is of a half type. Nothing may use `part` yet. Returns it.
mlir::Value KeepUnrounded(mlir::Value part);

// The half type that the operands of `dot` are widened from, or else their own.
mlir::Type OperandElementOf(DotOp dot);

// For such a widened operand, the same view of the halves.
mlir::Value Narrowed(mlir::Value value);

// Drops the conversions before each dot that allows TF32 and whose operands are
// widened from one of `matmul_dtypes`. Only fusion may follow, since the other
// passes expect a dot to keep its element type.
void NarrowDotOperands(mlir::func::FuncOp function,
                       llvm::ArrayRef<mlir::Type> matmul_dtypes);

}  // namespace tarry

#endif  // TARRY_PASSES_HALF_PRODUCTS_H_
