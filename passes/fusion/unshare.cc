#include "passes/fusion/unshare.h"

#include <cstdint>

#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/read_point.h"

namespace tarry {
namespace {

// A smaller index stays in cache, and its gather is better fused with readers.
constexpr int64_t kLeastLargeIndex = 1 << 14;

void Repeat(mlir::OpOperand& use) {
  if (use.get().hasOneUse()) return;
  mlir::OpBuilder builder(use.getOwner());
  use.set(builder.clone(*use.get().getDefiningOp())->getResult(0));
}

bool IsOwnCheck(mlir::OpOperand& use) {
  mlir::Operation* user = use.getOwner();
  return use.getOperandNumber() + 1 == user->getNumOperands() &&
         OwnCheckOf(user);
}

}  // namespace

CheckOp OwnCheckOf(mlir::Operation* op) {
  mlir::ValueRange indices;
  if (auto gather = llvm::dyn_cast<GatherOp>(op)) indices = gather.getIndices();
  if (auto scatter = llvm::dyn_cast<ScatterOp>(op))
    indices = scatter.getIndices();
  if (indices.size() != 1 || CountOf(indices[0]) < kLeastLargeIndex)
    return nullptr;
  return indices[0].getDefiningOp<CheckOp>();
}

void Unshare(mlir::Block& block) {
  for (mlir::Operation& op : block) {
    // Constants are filled before a read, and all copies would be held over it.
    if (llvm::isa<ScatterOp>(op) && ConstantOf(op.getOperand(0)) &&
        PrecedesRead(&op) == PrecedesRead(op.getOperand(0).getDefiningOp())) {
      Repeat(op.getOpOperand(0));
    }
    if (CheckOp check = OwnCheckOf(&op);
        check && llvm::all_of(check->getUses(), IsOwnCheck)) {
      Repeat(op.getOpOperands().back());
    }
  }
}

}  // namespace tarry
