#include "passes/recompute/scatters.h"

#include <cstdint>

#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

// Each update that may reach an element adds a few instructions to its formula.
constexpr int64_t kMostSelections = 16;

// The position of each update along each dimension of the result.
llvm::SmallVector<Value> IndicesOf(ScatterOp op, GraphBuilder& b) {
  llvm::SmallVector<Value> indices;
  auto next = op.getIndices().begin();
  for (int64_t dim : op.getDims()) {
    indices.push_back(dim < 0 ? *next++
                              : b.Positions(ShapeOf(op.getUpdate()), dim));
  }
  return indices;
}

// The position that `index` addresses in a dimension of `size`.
Value Clamped(Value index, int64_t size, GraphBuilder& b) {
  const Value positive = b.Map(kMax, {index, IndexLike(index, 0, b)});
  return b.Map(kMin, {positive, IndexLike(index, size - 1, b)});
}

}  // namespace

Value IndexLike(Value like, int64_t number, GraphBuilder& b) {
  return b.Constant(mlir::IntegerAttr::get(ElementOf(like), number),
                    ShapeOf(like));
}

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
        b.Map(kEq, {b.Positions(shape, first), b.Positions(shape, second)});
    return b.Map(kSelect, {on_diagonal, b.Reindex(diagonal, others, shape),
                           op.getInput()});
  }
  return nullptr;
}

Value ScatterBySelections(ScatterOp op, GraphBuilder& b) {
  const llvm::ArrayRef<int64_t> shape = ShapeOf(op);
  const llvm::ArrayRef<int64_t> sizes = ShapeOf(op.getUpdate());
  // For each dimension of the update, the matching dimension of the result, or
  // -1 for one along which updates may collide.
  Shape dims(sizes.size(), -1), indexed;
  int64_t colliding = CountOf(op.getUpdate());
  for (auto [dim, own] : llvm::enumerate(op.getDims())) {
    if (own < 0) {
      indexed.push_back(static_cast<int64_t>(dim));
      continue;
    }
    if (dims[own] >= 0) return nullptr;
    dims[own] = static_cast<int64_t>(dim);
    colliding /= sizes[own];
  }
  if (colliding > kMostSelections) return nullptr;

  Value result = op.getInput();
  for (int64_t turn = 0; turn < colliding; ++turn) {
    Box box = Box::Whole(sizes);
    for (int64_t dim = std::ssize(sizes) - 1, rest = turn; dim >= 0; --dim) {
      if (dims[dim] >= 0) continue;
      box.spans[dim] = {.offset = rest % sizes[dim]};
      rest /= sizes[dim];
    }
    const auto spread = [&](Value value) {
      return b.Reindex(b.Slice(value, box), dims, shape);
    };
    Value updated = spread(op.getUpdate());
    if (op.getCombiner() != Combiner::kReplace) {
      updated = b.Map(FunctionOf(op.getCombiner()), {result, updated});
    }
    for (auto [dim, index] : llvm::zip(indexed, op.getIndices())) {
      const Value position = Clamped(spread(index), shape[dim], b);
      const Value is_hit = b.Map(kEq, {position, b.Positions(shape, dim)});
      updated = b.Map(kSelect, {is_hit, updated, result});
    }
    result = updated;
  }
  return result;
}

Value ScatterIntoBlock(ScatterOp op, Value block, const Box& box, Value update,
                       llvm::SmallVector<Value> indices, GraphBuilder& b) {
  // A scatter clamps its indices, so the updates that fall outside the block
  // land in a margin of one position on either side.
  Shape shape(ShapeOf(block));
  Box inside = Box::Whole(shape);
  for (auto [dim, span] : llvm::enumerate(box.spans)) {
    if (op.getDims()[dim] >= 0 || span.size == ShapeOf(op)[dim]) continue;
    inside.spans[dim].offset = 1;
    shape[dim] += 2;
    Value& index = indices[llvm::count(op.getDims().take_front(dim), -1)];
    const Value position = Clamped(index, ShapeOf(op)[dim], b);
    index = b.Map(kSub, {position, IndexLike(position, span.offset - 1, b)});
  }
  const Value padded = b.UpdateSlice(
      b.Constant(NumberAttr(ElementOf(block), 0), shape), block, inside);
  return b.Slice(
      b.Scatter(op.getCombiner(), padded, update, indices, op.getDims()),
      inside);
}

}  // namespace tarry
