#include "passes/recompute/rewrite.h"

#include <cstdint>

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/recomputation.h"
#include "passes/contractions/expand.h"
#include "passes/recompute/scatters.h"
#include "passes/simplify/simplify.h"
#include "support/recompute.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;
using Decision = ImplicitValues::Decision;

// Turns a dot with a short k into a chain of maps, which rounds alike in every
// kernel that recomputes it.
Value ExpandShortDot(DotOp op, GraphBuilder& b) {
  const bool is_wide = ElementOf(op).isF32() || ElementOf(op).isF64();
  if (!is_wide || ShapeOf(op.getLhs()).back() > kLongestFusedDot)
    return nullptr;
  return SumOfOuterProducts(op.getLhs(), op.getRhs(), b);
}

// Reduces in two stages, since a pairwise kernel must keep one long dimension.
Value ReduceByRows(ReduceOp op, GraphBuilder& b) {
  const llvm::ArrayRef<int64_t> shape = ShapeOf(op.getInput());
  const auto is_long = [](int64_t size) { return size > kLongestUnrolledLoop; };
  if (IsHalf(ElementOf(op)) || llvm::any_of(ShapeOf(op), is_long) ||
      llvm::count_if(shape, is_long) < 2) {
    return nullptr;
  }
  const int64_t rows = llvm::find_if(shape, is_long) - shape.begin();
  Shape dims(op.getDims());
  const int64_t gone_before = PositionOf(rows, dims);
  llvm::erase(dims, rows);
  return b.Reduce(op.getCombiner(),
                  b.Reduce(op.getCombiner(), op.getInput(), dims),
                  rows - gone_before);
}

// Applies `rule` to the ops that satisfy `applies` in the original graph.
void Rewrite(
    mlir::func::FuncOp function,
    llvm::function_ref<bool(Operation*, const ImplicitValues&)> applies,
    Rule rule) {
  const auto implicit = ImplicitValues::ByAnyMeans(function.front());
  llvm::DenseSet<Operation*> picked;
  for (Operation& op : function.front()) {
    if (applies(&op, implicit)) picked.insert(&op);
  }
  if (picked.empty()) return;
  Simplify(function, [&](Operation* op, GraphBuilder& b) {
    return picked.contains(op) ? rule(op, b) : nullptr;
  });
}

bool IsProducer(Operation* op, const ImplicitValues& implicit) {
  return llvm::isa<DotOp, ScatterOp>(op) &&
         implicit.DecisionFor(op->getResult(0)) != Decision::kOrdinary;
}

bool IsImplicitScatter(Operation* op, const ImplicitValues& implicit) {
  return llvm::isa<ScatterOp>(op) && implicit.Contains(op->getResult(0));
}

bool IsReduction(Operation* op, const ImplicitValues& implicit) {
  return llvm::isa<ReduceOp>(op) && implicit.Contains(op->getOperand(0));
}

}  // namespace

bool HasExpansions(mlir::func::FuncOp function) {
  return !ImplicitValues::ByAnyMeans(function.front()).empty();
}

void KeepImplicit(mlir::func::FuncOp function) {
  if (!HasExpansions(function)) return;
  Rewrite(function, IsProducer, [](Operation* op, GraphBuilder& b) {
    auto dot = llvm::dyn_cast<DotOp>(op);
    return dot ? ExpandShortDot(dot, b)
               : WriteDiagonal(llvm::cast<ScatterOp>(op), b);
  });
  Rewrite(function, IsImplicitScatter, [](Operation* op, GraphBuilder& b) {
    return ScatterBySelections(llvm::cast<ScatterOp>(op), b);
  });
  Rewrite(function, IsReduction, [](Operation* op, GraphBuilder& b) {
    return ReduceByRows(llvm::cast<ReduceOp>(op), b);
  });
}

}  // namespace tarry
