#include "passes/implicit/rewrite.h"

#include <cstdint>
#include <optional>
#include <utility>

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "passes/expand.h"
#include "passes/implicit/analysis.h"
#include "passes/implicit/sparse.h"
#include "passes/simplify.h"
#include "support/recompute.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;
using Fate = ImplicitValues::Fate;

// A chain of maps rounds alike in every kernel that repeats it.
Value SpellOut(DotOp op, GraphBuilder& b) {
  const bool is_wide = ElementOf(op).isF32() || ElementOf(op).isF64();
  if (!is_wide || ShapeOf(op.getLhs()).back() > kLongestFusedDot)
    return nullptr;
  return SumOfOuterProducts(op.getLhs(), op.getRhs(), b);
}

// Scatters into the diagonal alone, if two dimensions have the same index.
Value WriteDiagonal(ScatterOp op, GraphBuilder& b) {
  const llvm::ArrayRef<int64_t> shape = ShapeOf(op);
  llvm::SmallVector<Value> indices = IndicesOf(op, b);
  for (int64_t second = 1; second < std::ssize(shape); ++second) {
    const int64_t first =
        llvm::find(indices, indices[second]) - indices.begin();
    if (first == second || shape[first] != shape[second]) continue;

    Shape diagonal_shape(shape), others = FirstDims(std::ssize(shape));
    diagonal_shape.erase(diagonal_shape.begin() + second);
    others.erase(others.begin() + second);
    Shape walk = FirstDims(std::ssize(others));
    walk.insert(walk.begin() + second, first);
    indices.erase(indices.begin() + second);
    const Value diagonal = b.Scatter(
        op.getCombiner(), b.Reindex(op.getInput(), walk, diagonal_shape),
        op.getUpdate(), indices, Shape(indices.size(), -1));
    const Value on_diagonal =
        b.Map(ScalarFunction::kEq,
              {b.Positions(shape, first), b.Positions(shape, second)});
    return b.Map(
        ScalarFunction::kSelect,
        {on_diagonal, b.Reindex(diagonal, others, shape), op.getInput()});
  }
  return nullptr;
}

// Kernels over pairs keep one long dimension, and reduce another.
Value ReduceByRows(ReduceOp op, GraphBuilder& b) {
  const llvm::ArrayRef<int64_t> shape = ShapeOf(op.getInput());
  const auto is_long = [](int64_t size) { return size > kLongestUnrolledLoop; };
  const bool is_half = !ElementOf(op).isInteger() && BytesOf(ElementOf(op)) < 4;
  if (is_half || llvm::any_of(ShapeOf(op), is_long) ||
      llvm::count_if(shape, is_long) < 2) {
    return nullptr;
  }
  const int64_t rows = llvm::find_if(shape, is_long) - shape.begin();
  Shape dims(op.getDims());
  const int64_t gone_before = llvm::find(dims, rows) - dims.begin();
  llvm::erase(dims, rows);
  return b.Reduce(op.getCombiner(),
                  b.Reduce(op.getCombiner(), op.getInput(), dims),
                  rows - gone_before);
}

// Offers `rule` the ops that `applies` picks before any has changed.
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
         implicit.FateOf(op->getResult(0)) != Fate::kOrdinary;
}

bool IsReduction(Operation* op, const ImplicitValues& implicit) {
  return llvm::isa<ReduceOp>(op) && implicit.Contains(op->getOperand(0));
}

}  // namespace

bool HasExpansions(mlir::func::FuncOp function) {
  return !ImplicitValues::ByAnyMeans(function.front()).empty();
}

void KeepImplicit(mlir::func::FuncOp function) {
  Rewrite(function, IsProducer, [](Operation* op, GraphBuilder& b) {
    auto dot = llvm::dyn_cast<DotOp>(op);
    return dot ? SpellOut(dot, b) : WriteDiagonal(llvm::cast<ScatterOp>(op), b);
  });
  if (CarrySparseUpdates(function.front())) Simplify(function);
  Rewrite(function, IsReduction, [](Operation* op, GraphBuilder& b) {
    return ReduceByRows(llvm::cast<ReduceOp>(op), b);
  });
}

}  // namespace tarry
