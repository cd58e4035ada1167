#include "passes/simplify/collisions.h"

#include <cstdint>
#include <utility>

#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using ::mlir::Value;

bool IsBroadcastAlong(Value value, int64_t dim) {
  auto reindex = value.getDefiningOp<ReindexOp>();
  return ShapeOf(value)[dim] == 1 || value.getDefiningOp<ConstantOp>() ||
         (reindex && !llvm::is_contained(reindex.getDims(), dim));
}

// For each element of the update, the last one that goes to the same place.
// Elements are numbered by `strides`.
Value LastWriters(ScatterOp op, llvm::ArrayRef<int64_t> strides,
                  GraphBuilder& b) {
  // Where whole rows are scattered, one element of a row stands for the rest.
  const llvm::ArrayRef<int64_t> shape = ShapeOf(op.getUpdate());
  Box sample = Box::Whole(shape);
  Shape table(ShapeOf(op)), spread = FirstDims(std::ssize(shape));
  for (auto [size, dim] : llvm::zip(table, op.getDims())) {
    const auto is_constant = [&](Value at) {
      return IsBroadcastAlong(at, dim);
    };
    if (dim < 0 || !llvm::all_of(op.getIndices(), is_constant)) continue;
    size = sample.spans[dim].size = 1;
    spread[dim] = -1;
  }
  const auto indices = llvm::map_to_vector(
      op.getIndices(), [&](Value at) { return b.Slice(at, sample); });
  const Shape sizes = sample.ToAttributes().sizes;
  const Value numbers = b.Iota(0, strides, sizes);
  const Value zeros = b.Constant(NumberAttr(ElementOf(numbers), 0), table);
  const Value last =
      b.Scatter(Combiner::kMax, zeros, numbers, indices, op.getDims());
  return b.Reindex(b.Gather(last, indices, op.getDims(), sizes), spread, shape);
}

void Resolve(ScatterOp op, GraphBuilder& b) {
  const Value update = op.getUpdate();
  const llvm::ArrayRef<int64_t> shape = ShapeOf(update);
  // The dimensions of the update along which its elements may collide.
  Shape colliding = DimsOutside(op.getDims(), shape.size());
  llvm::erase_if(colliding, [&](int64_t dim) { return shape[dim] <= 1; });
  const auto is_constant = [&](int64_t dim) {
    return IsBroadcastAlong(update, dim);
  };
  if (CountOf(update) == 0 || llvm::all_of(colliding, is_constant)) return;

  Shape strides(shape.size()), dims = FirstDims(std::ssize(shape));
  int64_t stride = 1;
  for (const int64_t dim : llvm::reverse(colliding)) {
    strides[dim] = std::exchange(stride, stride * shape[dim]);
    dims[dim] = -1;
  }
  b.InsertBefore(op);
  const Value last = LastWriters(op, strides, b);
  const auto apply = [&](ScalarFunction function, Value x, int64_t y) {
    return b.Map(function, {x, b.Filled(x, static_cast<double>(y))});
  };
  llvm::SmallVector<Value> positions;
  for (const int64_t dim : colliding) {
    const Value rest = apply(ScalarFunction::kDiv, last, strides[dim]);
    positions.push_back(apply(ScalarFunction::kRem, rest, shape[dim]));
  }
  op.getUpdateMutable().assign(b.Gather(update, positions, dims, shape));
}

}  // namespace

void ResolveCollisions(mlir::func::FuncOp function) {
  GraphBuilder b(function.getContext());
  for (ScatterOp op : function.front().getOps<ScatterOp>()) {
    if (op.getCombiner() == Combiner::kReplace && CountOf(op) > 0) {
      Resolve(op, b);
    }
  }
}

}  // namespace tarry
