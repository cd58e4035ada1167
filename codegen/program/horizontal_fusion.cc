#include "codegen/program/horizontal_fusion.h"

#include <optional>

#include "ir/graph.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/schedule/schedule.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

constexpr llvm::StringLiteral kJoinsPreviousAttr = "tarry.joins_previous";
// The largest temporary whose life may be extended to move a fusion to the end.
constexpr int64_t kMostHeldBytes = 4 << 20;

// Finds the fusions that update an argument and have no readers. They can run
// last, in any order, and so in one launch.
class FinalUpdates {
 public:
  explicit FinalUpdates(mlir::func::FuncOp function) {
    for (Operation& op : function.front().without_terminator()) {
      if (IsView(&op)) continue;
      for (Value operand : op.getOperands()) read_.insert(StorageOf(operand));
    }
    for (mlir::OpOperand& use : function.front().back().getOpOperands()) {
      const Value value = StorageOf(use.get());
      returned_.insert(value);
      const auto donor =
          DonorOf(function, static_cast<int>(use.getOperandNumber()));
      if (!donor || !value.getDefiningOp()) continue;
      overwriter_[function.getArgument(*donor)] = value.getDefiningOp();
      updates_.insert(value.getDefiningOp());
    }
  }

  bool Contains(Operation* op) const {
    const auto is_read = [&](Value x) { return read_.contains(x); };
    const auto can_wait = [&](Value operand) {
      const Value value = StorageOf(operand);
      if (!value.getDefiningOp()) return overwriter_.lookup_or(value, op) == op;
      return returned_.contains(value) || BytesOf(value) <= kMostHeldBytes;
    };
    return updates_.contains(op) && llvm::none_of(op->getResults(), is_read) &&
           llvm::all_of(op->getOperands(), can_wait);
  }

 private:
  llvm::DenseMap<Value, Operation*> overwriter_;
  llvm::DenseSet<Value> read_, returned_;
  llvm::DenseSet<Operation*> updates_;
};

}  // namespace

void FuseHorizontally(mlir::func::FuncOp function,
                      llvm::function_ref<const FusionCode*(FusionOp)> code_of) {
  std::optional<FinalUpdates> finals;
  llvm::MapVector<llvm::StringRef, llvm::SmallVector<FusionOp>> alike;
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    const FusionCode* code = code_of(fusion);
    if (code == nullptr || code->horizontal_key().empty()) continue;
    if (!finals) finals.emplace(function);
    if (finals->Contains(fusion))
      alike[code->horizontal_key()].push_back(fusion);
  }
  for (const auto& [key, fusions] : alike) {
    if (fusions.size() < 2) continue;
    const size_t most = code_of(fusions[0])->most_members();
    for (auto [i, fusion] : llvm::enumerate(fusions)) {
      MoveToEnd(fusion);
      if (i % most == 0) continue;
      fusion->setDiscardableAttr(kJoinsPreviousAttr,
                                 mlir::UnitAttr::get(function.getContext()));
    }
  }
}

void SplitHorizontalFusions(mlir::func::FuncOp function) {
  for (FusionOp fusion : function.getOps<FusionOp>())
    fusion->removeDiscardableAttr(kJoinsPreviousAttr);
}

bool JoinsPrevious(Operation* op) { return op->hasAttr(kJoinsPreviousAttr); }

}  // namespace tarry
