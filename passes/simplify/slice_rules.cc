// Rules for slices, their updates, and concatenations.

#include <cstdint>
#include <optional>
#include <utility>

#include "ir/box.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/simplify/rules.h"

namespace tarry {
namespace {

using ::mlir::Value;

// The canonical form of `box`, as a part of `whole`.
Box Canonical(Box box, Value whole) {
  for (auto [span, limit] : llvm::zip(box.spans, ShapeOf(whole))) {
    if (span.size == 1) span.stride = 1;
    if (!span.shift) continue;
    if (span.size == limit) {
      span.shift = nullptr;  // There is no room to move.
    } else if (mlir::TypedAttr shift = ConstantOf(span.shift)) {
      span.offset += IntegerOf(shift);
      span.shift = nullptr;
    }
  }
  return box;
}

Value SliceIota(IotaOp iota, const Box& box, GraphBuilder& b) {
  // Unsigned, since an iota may wrap around.
  uint64_t start = iota.getStart();
  Shape strides, shape;
  for (auto [span, stride] : llvm::zip(box.spans, iota.getStrides())) {
    if (span.shift && stride != 0) return nullptr;
    const uint64_t step = stride;
    start += span.offset * step;
    strides.push_back(static_cast<int64_t>(span.stride * step));
    shape.push_back(span.size);
  }
  return b.Iota(static_cast<int64_t>(start), strides, shape);
}

Value SliceConcatenate(ConcatenateOp concatenate, Box box, GraphBuilder& b) {
  Span& span = box.spans[concatenate.getDim()];
  if (span.shift) return nullptr;
  for (Value input : concatenate.getInputs()) {
    const int64_t size = ShapeOf(input)[concatenate.getDim()];
    if (span.offset < size) {
      if (span.last() < 0 || span.last() >= size) return nullptr;
      return b.Slice(input, box);
    }
    span.offset -= size;
  }
  return nullptr;
}

struct Part {
  Value whole;
  Box box;
};

// Finds, in a chain of updates, the one value that supplies all of `box`.
std::optional<Part> FindSource(Value value, const Box& box) {
  for (int i = 0; i < kMaxChain; ++i) {
    auto update = value.getDefiningOp<UpdateSliceOp>();
    if (!update) return Part{value, box};
    const Box written = Box::Of(update);
    if (!box.IsDisjointFrom(written)) {
      std::optional<Box> within = box.RelativeTo(written);
      if (!within) break;
      return Part{update.getUpdate(), *std::move(within)};
    }
    value = update.getInput();
  }
  return std::nullopt;
}

// A chain of updates that tile one dimension is a concatenation.
Value ConcatenateUpdates(UpdateSliceOp last, GraphBuilder& b) {
  const llvm::ArrayRef<int64_t> shape = ShapeOf(last);
  const int64_t dim =
      llvm::mismatch(shape, ShapeOf(last.getUpdate())).first - shape.begin();
  const int64_t slab = CountOf(last) / shape[dim];
  llvm::SmallVector<std::pair<int64_t, Value>> pieces;
  UpdateSliceOp update = last;
  for (int64_t covered = 0; covered < shape[dim];) {
    if (!update || pieces.size() == kMaxChain || !update.getShifts().empty() ||
        update.getStrides()[dim] != 1) {
      return nullptr;
    }
    const Value piece = update.getUpdate();
    if (CountOf(piece) != slab * ShapeOf(piece)[dim]) return nullptr;
    pieces.emplace_back(update.getOffsets()[dim], piece);
    covered += ShapeOf(piece)[dim];
    update = update.getInput().getDefiningOp<UpdateSliceOp>();
  }
  llvm::sort(pieces, llvm::less_first());
  int64_t end = 0;
  for (auto [offset, piece] : pieces) {
    if (offset != end) return nullptr;
    end += ShapeOf(piece)[dim];
  }
  return b.Concatenate(llvm::to_vector(llvm::make_second_range(pieces)), dim);
}

}  // namespace

Value AddPadded(Value sum, Value padded, GraphBuilder& b) {
  auto update = padded.getDefiningOp<UpdateSliceOp>();
  if (!update || !IsPositiveZero(update.getInput())) return nullptr;
  const Box box = Box::Of(update);
  const std::optional<Part> source = FindSource(sum, box);
  if (!source || !IsPositiveZero(source->whole)) return nullptr;
  const Value outside = PlusZero(sum, b);
  return b.UpdateSlice(outside, PlusZero(update.getUpdate(), b), box);
}

Value Simplified(SliceOp op, GraphBuilder& b) {
  const Value input = op.getInput();
  const Box box = Canonical(Box::Of(op), input);
  if (box == Box::Whole(ShapeOf(input))) return input;
  if (box != Box::Of(op)) return b.Slice(input, box);
  if (auto iota = input.getDefiningOp<IotaOp>()) {
    return SliceIota(iota, box, b);
  }
  if (auto inner = input.getDefiningOp<SliceOp>()) {
    const std::optional<Box> composed = box.Within(Box::Of(inner));
    return composed ? b.Slice(inner.getInput(), *composed) : nullptr;
  }
  if (auto reindex = input.getDefiningOp<ReindexOp>()) {
    return b.Reindex(b.Slice(reindex.getInput(), box.Before(reindex)),
                     reindex.getDims(), ShapeOf(op));
  }
  if (auto concatenate = input.getDefiningOp<ConcatenateOp>()) {
    return SliceConcatenate(concatenate, box, b);
  }
  const std::optional<Part> source = FindSource(input, box);
  if (!source || source->whole == input) return nullptr;
  return b.Slice(source->whole, source->box);
}

Value Simplified(UpdateSliceOp op, GraphBuilder& b) {
  const Value input = op.getInput(), update = op.getUpdate();
  if (update.getType() == op.getType()) return update;
  const Box box = Canonical(Box::Of(op), input);
  if (box != Box::Of(op)) return b.UpdateSlice(input, update, box);

  if (ConstantOf(input) && ConstantOf(input) == ConstantOf(update)) {
    return input;
  }
  if (auto slice = update.getDefiningOp<SliceOp>();
      slice && slice.getInput() == input && Box::Of(slice) == box) {
    return input;
  }
  if (auto earlier = input.getDefiningOp<UpdateSliceOp>();
      earlier && input.hasOneUse() && Box::Of(earlier) == box) {
    return b.UpdateSlice(earlier.getInput(), update, box);
  }
  return ConcatenateUpdates(op, b);
}

Value Simplified(ConcatenateOp op, GraphBuilder& b) {
  const Value first = op.getInputs().front();
  if (op.getInputs().size() == 1) return first;
  const mlir::TypedAttr constant = ConstantOf(first);
  if (constant && llvm::all_of(op.getInputs(), [&](Value input) {
        return ConstantOf(input) == constant;
      })) {
    return b.Constant(constant, ShapeOf(op));
  }
  return nullptr;
}

}  // namespace tarry
