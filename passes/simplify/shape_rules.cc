// Rules for iotas, reindexes, reshapes and gathers.

#include <cstdint>
#include <optional>
#include <utility>

#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/simplify/rules.h"

namespace tarry {
namespace {

using ::llvm::SmallBitVector;
using ::mlir::Value;
using Ints = llvm::ArrayRef<int64_t>;

Shape Without(Ints values, const SmallBitVector& dims) {
  Shape kept;
  for (auto [dim, value] : llvm::enumerate(values)) {
    if (!dims[dim]) kept.push_back(value);
  }
  return kept;
}

// The numbers that `dims` have once the dimensions `dropped` are gone.
Shape Renumbered(Ints dims, const SmallBitVector& dropped) {
  Shape renumbered(dims);
  for (int64_t& dim : renumbered) {
    dim -= llvm::count_if(dropped.set_bits(),
                          [&](int64_t other) { return other < dim; });
  }
  return renumbered;
}

// Folds a transpose into a dot, as (AB)' = B'A'. Looks through a reshape of the
// batch dimensions.
Value TransposeDot(ReindexOp op, GraphBuilder& b) {
  const Value input = op.getInput();
  auto dot = input.getDefiningOp<DotOp>();
  if (auto reshape = input.getDefiningOp<ReshapeOp>();
      reshape && reshape.getInput().hasOneUse()) {
    dot = reshape.getInput().getDefiningOp<DotOp>();
  }
  if (!dot || ShapeOf(input).take_back(2) != ShapeOf(dot).take_back(2) ||
      CountOf(op) != CountOf(dot)) {
    return nullptr;
  }
  Shape dims(op.getDims()), shape(ShapeOf(input));
  if (dims.back() == -1 || dims.end()[-2] <= dims.back()) return nullptr;
  for (mlir::Operation* user : input.getUsers()) {
    auto other = llvm::dyn_cast<ReindexOp>(user);
    if (!other || other.getDims() != op.getDims()) return nullptr;
  }
  std::swap(dims.end()[-1], dims.end()[-2]);
  std::swap(shape.end()[-1], shape.end()[-2]);
  const Value lhs = b.TransposeMatrices(dot.getRhs());
  const Value rhs = b.TransposeMatrices(dot.getLhs());
  return b.Reindex(b.Reshape(b.Dot(lhs, rhs, dot.getAllowTf32()), shape), dims,
                   ShapeOf(op));
}

Value ReshapeIota(ReshapeOp op, IotaOp iota, GraphBuilder& b) {
  Shape strides(ShapeOf(op).size(), 0);
  for (const ReshapeGroup& group : GroupsOf(op)) {
    // Unsigned, since an iota may wrap around.
    const uint64_t innermost = iota.getStrides()[group.from.back()];
    uint64_t stride = innermost;
    for (int64_t dim : llvm::reverse(group.from)) {
      if (iota.getStrides()[dim] != static_cast<int64_t>(stride))
        return nullptr;
      stride *= ShapeOf(iota)[dim];
    }
    stride = innermost;
    for (int64_t dim : llvm::reverse(group.to)) {
      strides[dim] = static_cast<int64_t>(stride);
      stride *= ShapeOf(op)[dim];
    }
  }
  return b.Iota(iota.getStart(), strides, ShapeOf(op));
}

// Moves a broadcast of whole groups of dimensions to after the reshape.
Value ReshapeBeforeBroadcast(ReshapeOp op, GraphBuilder& b) {
  const SmallBitVector repeated = RepeatedDims(op.getInput());
  if (repeated.none()) return nullptr;
  SmallBitVector before(repeated.size()), after(ShapeOf(op).size());
  for (const ReshapeGroup& group : GroupsOf(op)) {
    if (!llvm::all_of(group.from, [&](int64_t d) { return repeated[d]; })) {
      continue;
    }
    for (int64_t dim : group.from) before.set(dim);
    for (int64_t dim : group.to) after.set(dim);
  }
  if (before.none()) return nullptr;
  const Value small = DropDims(op.getInput(), before, b);
  return RestoreDims(b.Reshape(small, Without(ShapeOf(op), after)), after,
                     ShapeOf(op), b);
}

// The dimension along which `index` counts 0, 1, ..., `size` - 1, if `index` is
// an iota that is constant along all other dimensions.
std::optional<int64_t> CountingDim(Value index, int64_t size) {
  auto iota = index.getDefiningOp<IotaOp>();
  if (!iota || iota.getStart() != 0) return std::nullopt;
  const Ints strides = iota.getStrides();
  const int64_t dim = PositionOf(1, strides);
  if (dim == std::ssize(strides) || ShapeOf(index)[dim] != size ||
      llvm::count(strides, 0) != std::ssize(strides) - 1) {
    return std::nullopt;
  }
  return dim;
}

// The `dims` and indices of a gather or scatter, with each index that is a
// plain iota turned into a pass-through dimension, which sharding can split.
template <typename Op>
std::pair<Shape, llvm::SmallVector<Value>> WithoutCountingIndices(Op op) {
  Shape dims(op.getDims());
  llvm::SmallVector<Value> indices;
  auto next = op.getIndices().begin();
  for (auto [dim, size] : llvm::zip(dims, ShapeOf(op.getInput()))) {
    if (dim != -1) continue;
    const Value index = *next++;
    const std::optional<int64_t> counting = CountingDim(index, size);
    if (counting && !llvm::is_contained(dims, *counting)) {
      dim = *counting;
    } else {
      indices.push_back(index);
    }
  }
  return {dims, indices};
}

// If the input, the update and the indices are all broadcast along a dimension
// that passes through, scatters one slice and broadcasts the result.
Value ScatterBeforeBroadcast(ScatterOp op, GraphBuilder& b) {
  SmallBitVector of_updates = RepeatedDims(op.getUpdate());
  for (Value index : op.getIndices()) of_updates &= RepeatedDims(index);
  const SmallBitVector of_input = RepeatedDims(op.getInput());
  SmallBitVector outside(of_input.size()), inside(of_updates.size());
  for (auto [dim, own] : llvm::enumerate(op.getDims())) {
    if (own < 0 || !of_input[dim] || !of_updates[own] ||
        llvm::count(op.getDims(), own) > 1) {
      continue;
    }
    outside.set(dim);
    inside.set(own);
  }
  if (outside.none()) return nullptr;
  const auto drop = [&](Value value) { return DropDims(value, inside, b); };
  const Value slice = b.Scatter(
      op.getCombiner(), DropDims(op.getInput(), outside, b),
      drop(op.getUpdate()), llvm::map_to_vector(op.getIndices(), drop),
      Renumbered(Without(op.getDims(), outside), inside));
  return RestoreDims(slice, outside, ShapeOf(op), b);
}

}  // namespace

SmallBitVector RepeatedDims(Value value) {
  const Ints shape = ShapeOf(value);
  mlir::Operation* op = value.getDefiningOp();
  SmallBitVector repeated(shape.size());
  if (!llvm::isa_and_nonnull<ConstantOp, IotaOp, ReindexOp>(op)) {
    return repeated;
  }
  auto iota = llvm::dyn_cast<IotaOp>(op);
  for (auto [dim, size] : llvm::enumerate(shape)) {
    repeated[dim] = size > 1 && (!iota || iota.getStrides()[dim] == 0);
  }
  if (auto reindex = llvm::dyn_cast<ReindexOp>(op)) {
    for (int64_t dim : reindex.getDims()) {
      if (dim != -1) repeated.reset(dim);
    }
  }
  return repeated;
}

Value DropDims(Value value, const SmallBitVector& dims, GraphBuilder& b) {
  const Shape shape = Without(ShapeOf(value), dims);
  if (auto constant = ConstantOf(value)) return b.Constant(constant, shape);
  if (auto iota = value.getDefiningOp<IotaOp>()) {
    return b.Iota(iota.getStart(), Without(iota.getStrides(), dims), shape);
  }
  auto reindex = value.getDefiningOp<ReindexOp>();
  return b.Reindex(reindex.getInput(), Renumbered(reindex.getDims(), dims),
                   shape);
}

Value RestoreDims(Value value, const SmallBitVector& dims, Ints shape,
                  GraphBuilder& b) {
  const Shape all = FirstDims(std::ssize(shape));
  return b.Reindex(value, Without(all, dims), shape);
}

Value Simplified(IotaOp op, GraphBuilder& b) {
  Shape strides(op.getStrides());
  for (auto [stride, size] : llvm::zip(strides, ShapeOf(op))) {
    if (size == 1) stride = 0;
  }
  if (llvm::count(strides, 0) == std::ssize(strides)) {
    return b.Constant(op.getStartAttr(), ShapeOf(op));
  }
  if (Ints(strides) != op.getStrides()) op.setStrides(strides);
  return nullptr;
}

Value Simplified(ReindexOp op, GraphBuilder& b) {
  const Value input = op.getInput();
  // Map dimensions of size 1 to -1, so that equal ops compare equal.
  Shape dims(op.getDims());
  for (auto [dim, size] : llvm::zip(dims, ShapeOf(input))) {
    if (size == 1) dim = -1;
  }
  if (Ints(dims) != op.getDims()) op.setDims(dims);

  if (auto iota = input.getDefiningOp<IotaOp>()) {
    Shape strides(ShapeOf(op).size(), 0);
    for (auto [dim, stride] : llvm::zip(dims, iota.getStrides())) {
      if (dim != -1) strides[dim] += stride;
    }
    return b.Iota(iota.getStart(), strides, ShapeOf(op));
  }
  if (auto inner = input.getDefiningOp<ReindexOp>()) {
    Shape composed(inner.getDims());
    for (int64_t& dim : composed) {
      if (dim != -1) dim = dims[dim];
    }
    return b.Reindex(inner.getInput(), composed, ShapeOf(op));
  }
  if (!KeepsOrder(op)) return TransposeDot(op, b);
  if (input.getType() == op.getType()) return input;
  auto reshape = input.getDefiningOp<ReshapeOp>();
  return reshape ? b.Reshape(reshape.getInput(), ShapeOf(op)) : nullptr;
}

Value Simplified(ReshapeOp op, GraphBuilder& b) {
  const Value input = op.getInput();
  if (input.getType() == op.getType()) return input;
  if (mlir::Operation* inner = input.getDefiningOp(); KeepsOrder(inner)) {
    return b.Reshape(inner->getOperand(0), ShapeOf(op));
  }

  Shape dims(ShapeOf(input).size(), -1);
  bool keeps_dims = true;
  for (const ReshapeGroup& group : GroupsOf(op)) {
    keeps_dims = keeps_dims && group.from.size() == 1 && group.to.size() == 1;
    dims[group.from[0]] = group.to[0];
  }
  if (keeps_dims) return b.Reindex(input, dims, ShapeOf(op));

  if (auto iota = input.getDefiningOp<IotaOp>()) {
    if (Value value = ReshapeIota(op, iota, b)) return value;
  }
  return ReshapeBeforeBroadcast(op, b);
}

Value Simplified(GatherOp op, GraphBuilder& b) {
  const auto [dims, indices] = WithoutCountingIndices(op);
  if (indices.empty()) return b.Reindex(op.getInput(), dims, ShapeOf(op));
  if (indices.size() == op.getIndices().size()) return nullptr;
  return b.Gather(op.getInput(), indices, dims, ShapeOf(op));
}

Value Simplified(ScatterOp op, GraphBuilder& b) {
  const auto [dims, indices] = WithoutCountingIndices(op);
  if (indices.size() == op.getIndices().size())
    return ScatterBeforeBroadcast(op, b);
  return b.Scatter(op.getCombiner(), op.getInput(), op.getUpdate(), indices,
                   dims);
}

}  // namespace tarry
