#include "passes/merge_products.h"

#include <algorithm>

#include "ir/dialect.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/graph_builder.h"
#include "passes/simplify.h"

namespace tarry {
namespace {

using ::mlir::Value;

// More than a layer's weights: beyond it lie kernel matrices.
constexpr int64_t kLargestSumBytes = 128 << 20;

bool IsAddition(mlir::Operation* op) {
  auto map = llvm::dyn_cast_or_null<MapOp>(op);
  return map && map.getFunction() == ScalarFunction::kAdd;
}

bool IsPartOfSum(Value value) {
  return value.hasOneUse() && IsAddition(*value.user_begin());
}

int64_t OperandCount(DotOp dot) {
  return CountOf(dot.getLhs()) + CountOf(dot.getRhs());
}

bool IsThinTerm(DotOp dot) {
  return dot && IsPartOfSum(dot) && 2 * OperandCount(dot) <= CountOf(dot);
}

// Joins matrices along dimension `dim`, transposing none that it can avoid.
Value Join(llvm::SmallVector<Value> matrices, int64_t dim, GraphBuilder& b) {
  if (MatrixView(matrices[0]).strides.back() == 1) {
    return b.Concatenate(matrices, dim);
  }
  const int64_t last = TypeOf(matrices[0]).getRank() - 1;
  for (Value& matrix : matrices) matrix = b.TransposeMatrices(matrix);
  return b.TransposeMatrices(
      b.Concatenate(matrices, dim == last ? last - 1 : last));
}

Value Merge(llvm::ArrayRef<DotOp> dots, GraphBuilder& b) {
  if (dots.size() == 1) return DotOp(dots[0]);
  llvm::SmallVector<Value> lefts, rights;
  bool allow_tf32 = true;
  for (DotOp dot : dots) {
    lefts.push_back(dot.getLhs());
    rights.push_back(dot.getRhs());
    allow_tf32 &= dot.getAllowTf32();
  }
  const int64_t last = TypeOf(lefts[0]).getRank() - 1;
  const Value left = Join(lefts, last, b);
  return b.Dot(left, Join(rights, last - 1, b), allow_tf32);
}

Value RewriteSum(mlir::Operation* sum, GraphBuilder& b) {
  llvm::SmallVector<DotOp> dots;
  llvm::SmallVector<Value> terms, unvisited(sum->getOperands());
  while (!unvisited.empty()) {
    const Value value = unvisited.pop_back_val();
    if (IsAddition(value.getDefiningOp()) && IsPartOfSum(value)) {
      llvm::append_range(unvisited, value.getDefiningOp()->getOperands());
    } else if (auto dot = value.getDefiningOp<DotOp>(); IsThinTerm(dot)) {
      dots.push_back(dot);
    } else {
      terms.push_back(value);
    }
  }
  if (dots.size() < 2) return nullptr;

  // A run's operands are all alive at once, so they may not outgrow its result
  // by much.
  llvm::sort(dots, [](DotOp x, DotOp y) { return x->isBeforeInBlock(y); });
  for (llvm::ArrayRef<DotOp> rest = dots; !rest.empty();) {
    int64_t room = 2 * CountOf(sum->getResult(0));
    const auto run = rest.take_while(
        [&](DotOp dot) { return (room -= OperandCount(dot)) >= 0; });
    terms.push_back(Merge(run, b));
    rest = rest.drop_front(run.size());
  }
  Value total = terms[0];
  for (Value term : llvm::drop_begin(terms)) {
    total = b.Map(ScalarFunction::kAdd, {total, term});
  }
  return total;
}

}  // namespace

void MergeProducts(mlir::func::FuncOp function, int64_t storable_bytes) {
  if (llvm::count_if(function.getOps<DotOp>(), IsThinTerm) < 2) return;
  const int64_t limit = std::min(kLargestSumBytes, storable_bytes / 8);
  Simplify(function, [&](mlir::Operation* op, GraphBuilder& b) -> Value {
    const Value sum = op->getResult(0);
    if (!IsAddition(op) || IsPartOfSum(sum) || BytesOf(sum) > limit) {
      return nullptr;
    }
    return RewriteSum(op, b);
  });
}

}  // namespace tarry
