// Horizontal fusion: like updates of many small tensors, as an optimizer makes,
// share one launch.

#ifndef TARRY_CODEGEN_BUNDLES_H_
#define TARRY_CODEGEN_BUNDLES_H_

#include "codegen/kernel/fusion_code.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// Moves such fusions to the end of a scheduled function, bundle by bundle.
// `code_of` gives null for a fusion that computes nothing.
void FormBundles(mlir::func::FuncOp function,
                 llvm::function_ref<const FusionCode*(FusionOp)> code_of);

// Whether `op` runs at the same time as the fusion before it.
bool IsBundled(mlir::Operation* op);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BUNDLES_H_
