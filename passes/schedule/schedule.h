// Orders the ops of a fused function, and decides which donations to keep.
//
//   before   w2 = fusion w, g       returned, with w as its donor
//            y = call "matmul" x, w
//   after    y = call "matmul" x, w
//            w2 = fusion w, g       w's last reader, so it may overwrite w

#ifndef TARRY_PASSES_SCHEDULE_SCHEDULE_H_
#define TARRY_PASSES_SCHEDULE_SCHEDULE_H_

#include "ir/dialect.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

// On a fusion that writes into its last operand, an argument, until a fusion
// with `kUndoesAttr` writes the old elements back. See provisional_writes.h.
inline constexpr llvm::StringLiteral kProvisionalAttr = "tarry.provisional";
inline constexpr llvm::StringLiteral kUndoesAttr = "tarry.undoes";

inline bool IsView(mlir::Operation* op) {
  return llvm::isa_and_nonnull<ViewLike>(op);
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

// Whether `op` can fail or communicates. All such ops must have run before any
// argument is overwritten.
inline bool IsBarrier(mlir::Operation* op) {
  if (auto fusion = llvm::dyn_cast<FusionOp>(op)) {
    return !fusion.getBody().getOps<CheckOp>().empty();
  }
  return llvm::isa<CollectiveLike>(op);
}

// Whether `op` is a collective that is worth running beside other work.
inline bool MayOverlap(mlir::Operation* op) {
  constexpr int64_t kLeastBytes = 256 << 10;
  if (!llvm::isa_and_nonnull<AllReduceOp, AllGatherOp, ReduceScatterOp>(op))
    return false;
  int64_t bytes = 0;
  for (auto [from, to] : llvm::zip(op->getOperands(), op->getResults()))
    bytes += std::max(BytesOf(from), BytesOf(to));
  return bytes >= kLeastBytes;
}

// Whether a fusion can write `result` straight over `storage`, which has the
// same size and is not read after that fusion.
using MayShare =
    llvm::function_ref<bool(mlir::OpResult result, mlir::Value storage)>;

// Reorders `function`, which has been through `Fuse`, for low peak memory.
// Checks and collectives keep their order, and what precedes a read point runs
// first. If `device` launches early, in-place updates of the arguments run
// last.
//
// Afterwards a result has a donor only if it is that argument itself, or if it
// comes from a fusion that may overwrite the donor, and that follows every
// other reader of the donor, every check and every collective. No barrier comes
// between a provisional write and its undoing. No argument is donated twice,
// and no value has two donors.
void Schedule(mlir::func::FuncOp function, const DeviceModel& device,
              MayShare may_share);

// Moves each op of a scheduled function that overwrites an argument to the end,
// unless other work waits for it.
void DeferUpdates(mlir::func::FuncOp function);

}  // namespace tarry

#endif  // TARRY_PASSES_SCHEDULE_SCHEDULE_H_
