// Which values of a fused function have memory, and which may share it.

#ifndef TARRY_PASSES_SCHEDULE_STORAGE_H_
#define TARRY_PASSES_SCHEDULE_STORAGE_H_

#include <optional>

#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

inline bool IsView(mlir::Operation* op) {
  return llvm::isa_and_nonnull<ReshapeOp, ReindexOp>(op);
}

// The stored value that `value` is a view of, or `value` itself.
inline mlir::Value StorageOf(mlir::Value value) {
  while (IsView(value.getDefiningOp())) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return value;
}

inline std::optional<int> DonorOf(mlir::func::FuncOp function, int result) {
  const auto donor =
      function.getResultAttrOfType<mlir::IntegerAttr>(result, kDonorAttr);
  if (!donor) return std::nullopt;
  return static_cast<int>(donor.getInt());
}

// Whether a fusion can write `result` straight over `storage`, which has the
// same size and is not read after that fusion.
using MayShare =
    llvm::function_ref<bool(mlir::OpResult result, mlir::Value storage)>;

}  // namespace tarry

#endif  // TARRY_PASSES_SCHEDULE_STORAGE_H_
