#include "passes/fusion/lifetimes.h"

#include <algorithm>

#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

// With nothing else stored in the meantime, an expression may hold this many
// times its own size. Otherwise a * b + c could not be fused.
constexpr double kMostHeldBriefly = 3;

// Whether `op` is a view of its whole input, and so keeps that input live.
bool IsWholeView(mlir::Operation* op) {
  return llvm::isa<ViewLike>(op) &&
         CountOf(op->getResult(0)) >= CountOf(op->getOperand(0));
}

}  // namespace

Lifetimes::Lifetimes(mlir::Block& block,
                     llvm::function_ref<bool(mlir::Operation*)> must_store) {
  int64_t stores = 0;
  for (mlir::Operation& op : block) {
    times_[&op] = static_cast<int>(stores_before_.size());
    stores_before_.push_back(stores);
    if (must_store(&op)) ++stores;
  }
  for (mlir::Operation& op : llvm::reverse(block)) {
    const int time = IsWholeView(&op) ? liveness_.RangeOf(op.getResult(0)).last
                                      : times_.at(&op);
    for (mlir::Value operand : op.getOperands()) liveness_.Use(operand, time);
  }
}

double Lifetimes::HeldBy(mlir::Value value,
                         llvm::ArrayRef<mlir::Value> loads) const {
  mlir::Operation* op = value.getDefiningOp();
  if (IsWholeView(op) || value.use_empty()) return 0;
  const int64_t last_read = liveness_.RangeOf(value).last;
  double held = 0;
  for (mlir::Value load : loads) {
    if (load.getDefiningOp() && liveness_.RangeOf(load).last < last_read) {
      held += static_cast<double>(BytesOf(load));
    }
  }
  return held;
}

bool Lifetimes::HoldsManyLoads(mlir::Value value,
                               llvm::ArrayRef<mlir::Value> loads,
                               double bytes) const {
  return HeldBy(value, loads) >
         std::max(bytes,
                  kMostHeldBriefly * static_cast<double>(BytesOf(value)));
}

bool Lifetimes::IsLighterThanItsLoads(mlir::Value value,
                                      llvm::ArrayRef<mlir::Value> loads) const {
  mlir::Operation* op = value.getDefiningOp();
  const int64_t last_read = liveness_.RangeOf(value).last;
  const bool is_brief =
      last_read <= times_.at(op) ||
      stores_before_[last_read] == stores_before_[times_.at(op) + 1];
  return HeldBy(value, loads) > static_cast<double>(BytesOf(value)) *
                                    (is_brief ? kMostHeldBriefly : 1);
}

}  // namespace tarry
