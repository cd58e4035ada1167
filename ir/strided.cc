#include "ir/strided.h"

#include <utility>

#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using Ints = llvm::ArrayRef<int64_t>;

// Applies `op` to `view`. False if strides cannot express the result.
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
    StridedView view = StridedView::Dense(base);
    view.sizes = Shape(ShapeOf(value));
    const auto follow = [&](mlir::Operation* op) { return Follow(op, view); };
    if (llvm::all_of(llvm::reverse(chain), follow) && suits(view)) return view;
  }
  return StridedView::Dense(value);
}

}  // namespace

llvm::SmallVector<ReshapeGroup, 4> GroupsOf(ReshapeOp op) {
  const Ints from = ShapeOf(op.getInput()), to = ShapeOf(op);
  const int64_t count = CountOf(op);
  llvm::SmallVector<ReshapeGroup, 4> groups;
  int64_t i = 0, j = 0, before_from = 1, before_to = 1;
  while (before_from < count || before_to < count) {
    if (before_from == before_to) groups.emplace_back();
    if (before_from <= before_to) {
      while (from[i] == 1) ++i;
      groups.back().from.push_back(i);
      before_from *= from[i++];
    } else {
      while (to[j] == 1) ++j;
      groups.back().to.push_back(j);
      before_to *= to[j++];
    }
  }
  return groups;
}

bool KeepsOrder(mlir::Operation* op) {
  auto reindex = llvm::dyn_cast_or_null<ReindexOp>(op);
  if (!reindex) return llvm::isa_and_nonnull<ReshapeOp>(op);
  const mlir::Value input = reindex.getInput();
  int64_t last = -1;
  for (auto [dim, size] : llvm::zip(reindex.getDims(), ShapeOf(input))) {
    if (size != 1 && dim <= std::exchange(last, dim)) return false;
  }
  return CountOf(reindex) == CountOf(input);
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

llvm::SmallVector<StridedView> ViewsOf(CallOp call) {
  auto views = llvm::map_to_vector(
      llvm::concat<mlir::Value>(call.getOperands(), call.getResults()),
      StridedView::Dense);
  if (!call.getViews()) return views;
  for (auto [view, attribute] : llvm::zip(views, *call.getViews())) {
    const Ints numbers =
        llvm::cast<mlir::DenseI64ArrayAttr>(attribute).asArrayRef();
    const size_t rank = numbers.size() / 2;
    view = {view.base, Shape(numbers.slice(1, rank)),
            Shape(numbers.take_back(rank)), numbers[0]};
  }
  return views;
}

void SetViews(CallOp call, llvm::ArrayRef<StridedView> views) {
  mlir::Builder b(call.getContext());
  llvm::SmallVector<mlir::Attribute> attributes;
  for (const StridedView& view : views) {
    llvm::SmallVector<int64_t> numbers = {view.offset};
    numbers.append(view.sizes);
    numbers.append(view.strides);
    attributes.push_back(b.getDenseI64ArrayAttr(numbers));
  }
  call.setViewsAttr(b.getArrayAttr(attributes));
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
