#include "ir/strided.h"

#include <algorithm>

#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using Ints = llvm::ArrayRef<int64_t>;

// Moves `view` from the input of `op` to its result, if strides can say that.
bool Follow(mlir::Operation* op, StridedView& view) {
  const Ints shape = ShapeOf(op->getResult(0));
  if (auto slice = llvm::dyn_cast<SliceOp>(op)) {
    for (auto [stride, start, step] :
         llvm::zip(view.strides, slice.getOffsets(), slice.getStrides())) {
      view.offset += start * stride;
      stride *= step;
    }
    return slice.getShifts().empty();
  }
  if (auto reindex = llvm::dyn_cast<ReindexOp>(op)) {
    Shape strides(shape.size(), 0);
    for (auto [dim, stride] : llvm::zip(reindex.getDims(), view.strides)) {
      if (dim >= 0) strides[dim] += stride;
    }
    view.strides = strides;
    return true;
  }
  const std::optional<Shape> strides =
      ReshapedStrides(ShapeOf(op->getOperand(0)), view.strides, shape);
  if (strides) view.strides = *strides;
  return strides.has_value();
}

template <typename... Ops>
StridedView ViewThrough(mlir::Value value,
                        llvm::function_ref<bool(StridedView&)> suits) {
  llvm::SmallVector<mlir::Operation*> chain;
  for (mlir::Operation* op = value.getDefiningOp();
       llvm::isa_and_nonnull<Ops...>(op) && CountOf(value) > 0;
       op = op->getOperand(0).getDefiningOp()) {
    chain.push_back(op);
  }
  for (; !chain.empty(); chain.pop_back()) {
    const mlir::Value base = chain.back()->getOperand(0);
    StridedView view{base, DenseStrides(ShapeOf(base))};
    const auto follow = [&](mlir::Operation* op) { return Follow(op, view); };
    if (llvm::all_of(llvm::reverse(chain), follow) && suits(view)) return view;
  }
  return {value, DenseStrides(ShapeOf(value))};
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
  return ViewThrough<ReshapeOp, ReindexOp>(value, [&](StridedView& view) {
    return MakeMatrix(ShapeOf(value), view.strides);
  });
}

StridedView SlicedView(mlir::Value value,
                       llvm::function_ref<bool(StridedView&)> suits) {
  return ViewThrough<ReshapeOp, ReindexOp, SliceOp>(value, suits);
}

}  // namespace tarry
