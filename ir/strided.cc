#include "ir/strided.h"

#include <algorithm>

#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using Ints = llvm::ArrayRef<int64_t>;

std::optional<Shape> Through(mlir::Operation* op, Ints strides) {
  const Ints shape = ShapeOf(op->getResult(0));
  auto reindex = llvm::dyn_cast<ReindexOp>(op);
  if (!reindex)
    return ReshapedStrides(ShapeOf(op->getOperand(0)), strides, shape);
  Shape result(shape.size(), 0);
  for (auto [dim, stride] : llvm::zip(reindex.getDims(), strides)) {
    if (dim >= 0) result[dim] += stride;
  }
  return result;
}

}  // namespace

Shape DenseStrides(Ints sizes) {
  Shape strides(sizes.size(), 1);
  for (int64_t d = std::ssize(sizes) - 2; d >= 0; --d) {
    strides[d] = strides[d + 1] * sizes[d + 1];
  }
  return strides;
}

std::optional<Shape> ReshapedStrides(Ints from, Ints strides, Ints to) {
  Shape result(to.size(), 1);
  int64_t d = std::ssize(from) - 1;
  int64_t left = 1, stride = 1;  // What remains of a run of one stride.
  for (int64_t i = std::ssize(to) - 1; i >= 0; --i) {
    for (; left % to[i] != 0; left *= from[d--]) {
      if (from[d] == 1) continue;
      if (left == 1) stride = strides[d];
      if (strides[d] != stride * left) return std::nullopt;
    }
    result[i] = stride;
    stride *= to[i];
    left /= to[i];
  }
  return result;
}

bool MakeMatrix(Ints sizes, Shape& strides) {
  const size_t last = sizes.size() - 1;
  for (auto [inner, outer] : {std::pair(last, last - 1), {last - 1, last}}) {
    if (sizes[inner] != 1 && strides[inner] != 1) continue;
    if (sizes[outer] != 1 && strides[outer] < sizes[inner]) continue;
    strides[inner] = 1;
    if (sizes[outer] == 1) strides[outer] = sizes[inner];
    return true;
  }
  return false;
}

StridedView MatrixView(mlir::Value value) {
  llvm::SmallVector<mlir::Operation*> chain;
  for (mlir::Operation* op = value.getDefiningOp();
       llvm::isa_and_nonnull<ReshapeOp, ReindexOp>(op) && CountOf(value) > 0;
       op = op->getOperand(0).getDefiningOp()) {
    chain.push_back(op);
  }
  for (; !chain.empty(); chain.pop_back()) {
    const mlir::Value base = chain.back()->getOperand(0);
    std::optional<Shape> strides = DenseStrides(ShapeOf(base));
    for (mlir::Operation* op : llvm::reverse(chain)) {
      if (strides) strides = Through(op, *strides);
    }
    if (strides && MakeMatrix(ShapeOf(value), *strides))
      return {base, *strides};
  }
  return {value, DenseStrides(ShapeOf(value))};
}

}  // namespace tarry
