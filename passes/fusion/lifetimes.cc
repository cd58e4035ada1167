#include "passes/fusion/lifetimes.h"

#include <algorithm>

#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

// With nothing else stored in the meantime, an expression may hold this many
// times its own size. Otherwise a * b + c could not be fused.
constexpr double kMostHeldBriefly = 3;

// Whether `op` shows all of its input, which then lives as long as the result.
bool IsWholeView(mlir::Operation* op) {
  return llvm::isa<ReindexOp, ReshapeOp>(op) &&
         CountOf(op->getResult(0)) >= CountOf(op->getOperand(0));
}

}  // namespace

Lifetimes::Lifetimes(mlir::Block& block,
                     llvm::function_ref<bool(mlir::Operation*)> must_store) {
  int64_t stores = 0;
  for (mlir::Operation& op : block) {
    times_[&op] = std::ssize(stores_before_);
    stores_before_.push_back(stores);
    if (must_store(&op)) ++stores;
  }
  for (mlir::Operation& op : llvm::reverse(block)) {
    const int64_t time =
        IsWholeView(&op) ? last_reads_.lookup(op.getResult(0)) : times_.at(&op);
    for (mlir::Value operand : op.getOperands()) {
      int64_t& last = last_reads_[operand];
      last = std::max(last, time);
    }
  }
}

bool Lifetimes::IsLighterThanItsLoads(mlir::Value value,
                                      llvm::ArrayRef<mlir::Value> loads) const {
  mlir::Operation* op = value.getDefiningOp();
  if (IsWholeView(op) || value.use_empty()) return false;
  const int64_t last_read = last_reads_.lookup(value);
  double held = 0;
  for (mlir::Value load : loads) {
    if (load.getDefiningOp() && last_reads_.lookup(load) < last_read) {
      held += static_cast<double>(BytesOf(load));
    }
  }
  const bool is_brief =
      last_read <= times_.at(op) ||
      stores_before_[last_read] == stores_before_[times_.at(op) + 1];
  return held > static_cast<double>(BytesOf(value)) *
                    (is_brief ? kMostHeldBriefly : 1);
}

}  // namespace tarry
