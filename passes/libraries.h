// Makes the most of the dots and convolutions that libraries get.

#ifndef TARRY_PASSES_LIBRARIES_H_
#define TARRY_PASSES_LIBRARIES_H_

#include "llvm/ADT/StringRef.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// Turns each dot that only has a vector added to its rows into a `biased_dot`.
// Operands that are widened from one of `matmul_dtypes` go to it as they were.
void AbsorbBiases(mlir::func::FuncOp function,
                  llvm::ArrayRef<mlir::Type> matmul_dtypes);

// On an argument: other devices have other values in its place.
inline constexpr llvm::StringLiteral kOwnAttr = "tarry.own";
// On a library call: as `tunable` in runtime/executable.proto.
inline constexpr llvm::StringLiteral kTunableAttr = "tarry.tunable";

// Marks the library calls whose bits no other device has to reproduce: those
// that read a value of this device's own or, if it is `alone`, all. It comes
// before fusion, which would mix such values with others.
void MarkTunable(mlir::func::FuncOp function, bool alone);

}  // namespace tarry

#endif  // TARRY_PASSES_LIBRARIES_H_
