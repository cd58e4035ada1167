// Spells out the dots and convolutions that are not for a library.

#ifndef TARRY_PASSES_EXPAND_H_
#define TARRY_PASSES_EXPAND_H_

#include <cstdint>

#include "llvm/ADT/SmallVector.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Types.h"
#include "passes/graph_builder.h"

namespace tarry {

struct ExpandOptions {
  // The element types that the target's libraries take.
  llvm::SmallVector<mlir::Type> matmul_dtypes;
  llvm::SmallVector<mlir::Type> convolution_dtypes;
  // Also expands the thin dots that are faster when fused.
  bool optimize = true;
  // See support/recompute.h.
  int64_t storable_bytes = INT64_MAX;
};

// Widens each dot and convolution of halves that a library takes only as f32.
// One that no library takes becomes a reduction of products, which fuse into
// one kernel. `function` has been simplified.
void ExpandContractions(mlir::func::FuncOp function,
                        const ExpandOptions& options);

// Two ways to write a dot. The first suits a short one: it is elementwise, so
// it fuses on both sides. The second gives halves as f32.
mlir::Value SumOfOuterProducts(mlir::Value lhs, mlir::Value rhs,
                               GraphBuilder& b);
mlir::Value SumOfProducts(mlir::Value lhs, mlir::Value rhs, GraphBuilder& b);

}  // namespace tarry

#endif  // TARRY_PASSES_EXPAND_H_
