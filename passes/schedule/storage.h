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

// Moves `op`, and the views of its results, to just before the return.
inline void MoveToEnd(mlir::Operation* op) {
  op->moveBefore(op->getBlock()->getTerminator());
  for (mlir::Operation* user : op->getUsers()) {
    if (IsView(user)) MoveToEnd(user);
  }
}

// Whether `op` is an all-reduce that is worth running beside other work.
inline bool MayOverlap(mlir::Operation* op) {
  constexpr int64_t kLeastBytes = 256 << 10;
  if (!llvm::isa_and_nonnull<AllReduceOp>(op)) return false;
  int64_t bytes = 0;
  for (mlir::Value result : op->getResults()) bytes += BytesOf(result);
  return bytes >= kLeastBytes;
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
