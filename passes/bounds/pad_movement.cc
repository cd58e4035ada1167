// Pads the ops that move elements to other positions.

#include <algorithm>

#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/bounds/padder.h"
#include "support/math.h"

namespace tarry {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

// The dimensions along which a part does not fill its whole.
Shape SlicedDims(const Numbers& whole, const Numbers& part, const Box& box) {
  Shape dims;
  for (int64_t dim = 0; dim < std::ssize(whole); ++dim) {
    if (whole[dim] != part[dim] || box.spans[dim].stride != 1)
      dims.push_back(dim);
  }
  return dims;
}

Shape IndexedDims(llvm::ArrayRef<int64_t> dims) {
  Shape indexed;
  for (int64_t dim = 0; dim < std::ssize(dims); ++dim) {
    if (dims[dim] < 0) indexed.push_back(dim);
  }
  return indexed;
}

}  // namespace

bool Padder::KeepsFactors(ReshapeOp op) const {
  return CountOf(op) == 0 || symbols_.FactorsOf(SizesOf(op.getInput())) ==
                                 symbols_.FactorsOf(SizesOf(op));
}

// A reshape that would move the padding gathers each element instead.
Value Padder::Pad(ReshapeOp op) {
  if (KeepsFactors(op)) return Copy(op);
  const Numbers from = SizesOf(op.getInput()), to = SizesOf(op);
  const Shape shape = PaddedShapeOf(op);
  Shape dims(from.size(), -1);
  int64_t begin = 0, from_end = std::ssize(from), to_end = std::ssize(to);
  for (; begin < std::min(from_end, to_end) && from[begin] == to[begin];
       ++begin)
    dims[begin] = begin;
  while (begin < std::min(from_end, to_end) &&
         from[from_end - 1] == to[to_end - 1]) {
    dims[--from_end] = --to_end;
  }

  Value position = b_.Splat(Number{0}, shape);
  for (int64_t dim = begin; dim < to_end; ++dim) {
    position =
        b_.Map(kAdd, {b_.Apply(kMul, position, to[dim]),
                      b_.Along(b_.UnpaddedPositions(to[dim]), dim, shape)});
  }
  llvm::SmallVector<Value> indices(from_end - begin);
  for (int64_t dim = from_end - 1; dim >= begin; --dim) {
    indices[dim - begin] =
        dim > begin ? b_.Apply(kRem, position, from[dim]) : position;
    position = b_.Apply(kDiv, position, from[dim]);
  }
  return b_.Gather(Compact(op.getInput(), IndexedDims(dims)), indices, dims,
                   shape);
}

Box Padder::PaddedBox(mlir::Operation* op, Box box) {
  const Numbers offsets =
      symbols_.AttributeOf(op, "offsets", box.ToAttributes().offsets);
  for (auto [span, offset] : llvm::zip(box.spans, offsets)) {
    if (span.shift) span.shift = Padded(span.shift);
    if (const mlir::TypedAttr shift = span.shift && offset.is_fixed()
                                          ? ConstantOf(span.shift)
                                          : nullptr) {
      span.offset += llvm::cast<mlir::IntegerAttr>(shift).getInt();
      span.shift = nullptr;
    }
    if (offset.is_fixed()) continue;
    // The fixed part alone must keep the span in bounds.
    span.offset = std::max<int64_t>((1 - span.size) * span.stride, 0);
    const Value shift = b_.Apply(kSub, b_.Splat(offset), {span.offset});
    span.shift = span.shift ? b_.Map(kAdd, {span.shift, shift}) : shift;
  }
  return box;
}

Value Padder::StartOf(const Span& span, Ints shape) {
  const Value offset = b_.Splat(Number{span.offset}, shape);
  return span.shift ? b_.Map(kAdd, {offset, b_.Splat(span.shift, shape)})
                    : offset;
}

Value Padder::Pad(SliceOp op) {
  const Numbers sizes = SizesOf(op);
  const Box box = PaddedBox(op, Box::Of(op));
  const Shape dims = SlicedDims(SizesOf(op.getInput()), sizes, box);
  Value x = Compact(op.getInput(), dims);
  for (const int64_t dim : dims) {
    Box part = Box::Whole(ShapeOf(x));
    Span& span = part.spans[dim] = box.spans[dim];
    const int64_t size = symbols_.PaddedSize(sizes[dim]);
    if (sizes[dim].is_fixed()) {
      x = b_.Slice(x, part);
    } else if (!span.shift && span.stride > 0) {
      span.size =
          std::min(size, CeilDiv(ShapeOf(x)[dim] - span.offset, span.stride));
      x = b_.Slice(x, part);
    } else {
      // Its padding may reach past the end, where a gather clamps.
      x = b_.Take(
          x, dim,
          b_.Map(kAdd, {StartOf(span, size), b_.Iota(0, span.stride, size)}));
    }
  }
  return b_.Spread(b_.Resize(x, PaddedShapeOf(op)), sizes, dims);
}

Value Padder::Insert(Value whole, Value part, const Numbers& sizes, Box box,
                     Ints dims) {
  const Ints shape = ShapeOf(whole);
  if (llvm::all_of(dims, [&](int64_t dim) { return sizes[dim].is_fixed(); })) {
    for (const int64_t dim : DimsOutside(dims, shape.size()))
      box.spans[dim] = {.size = shape[dim]};
    return b_.UpdateSlice(whole, part, box);
  }
  Value inside;
  for (const int64_t dim : dims) {
    const Span& span = box.spans[dim];
    const Value distance =
        b_.Map(kSub, {b_.Positions(shape[dim], 0), StartOf(span, shape[dim])});
    const Value zero = b_.Filled(distance, 0);
    const Value index = b_.Apply(kDiv, distance, {span.stride});
    Value hits = b_.Map(kAnd, {b_.Map(kLe, {zero, distance}),
                               b_.Apply(kLt, index, sizes[dim])});
    if (span.stride > 1) {
      const Value between = b_.Apply(kRem, distance, {span.stride});
      hits = b_.Map(kAnd, {hits, b_.Map(kEq, {between, zero})});
    }
    hits = b_.Along(hits, dim, shape);
    inside = inside ? b_.Map(kAnd, {inside, hits}) : hits;
    part = b_.Take(part, dim, index);
  }
  return b_.Map(kSelect, {inside, part, whole});
}

Value Padder::Pad(UpdateSliceOp op) {
  const Numbers sizes = SizesOf(op.getUpdate());
  const Box box = PaddedBox(op, Box::Of(op));
  const Shape dims = SlicedDims(SizesOf(op), sizes, box);
  const Value whole = Compact(op.getInput(), dims);
  const Value part = Compact(op.getUpdate(), dims);
  return b_.Spread(Insert(whole, part, sizes, box, dims), SizesOf(op), dims);
}

// The later pieces are written into the padding of the first.
Value Padder::Pad(ConcatenateOp op) {
  const int64_t dim = op.getDim();
  const auto is_fixed = [&](Value x) { return SizesOf(x)[dim].is_fixed(); };
  if (llvm::all_of(op.getInputs(), is_fixed)) return Copy(op);
  const Value first = op.getInputs().front();
  const auto later = op.getInputs().drop_front();
  if (IsZeroed(first) && llvm::all_of(later, is_fixed) &&
      !symbols_.HasGaps(SizesOf(first)[dim]) &&
      !symbols_.HasGaps(SizesOf(op)[dim])) {
    for (const Value piece : later) Zeroed(piece);
    zeroed_.insert(op);
  }

  Value whole = b_.Resize(Compact(first, dim), PaddedShapeOf(op));
  Box box = Box::Whole(ShapeOf(whole));
  Span& span = box.spans[dim];
  for (auto [i, piece] : llvm::enumerate(op.getInputs())) {
    const Numbers sizes = SizesOf(piece);
    span.size = sizes[dim].value;
    if (i > 0) whole = Insert(whole, Compact(piece, dim), sizes, box, dim);
    if (sizes[dim].is_fixed()) {
      span.offset += span.size;
    } else {
      const Value size = b_.Splat(sizes[dim]);
      span.shift = span.shift ? b_.Map(kAdd, {span.shift, size}) : size;
    }
  }
  return b_.Spread(whole, SizesOf(op), dim);
}

llvm::SmallVector<Value> Padder::ClampedIndices(Value input,
                                                mlir::ValueRange indices,
                                                Ints dims) {
  const Numbers sizes = SizesOf(input);
  llvm::SmallVector<Value> clamped;
  for (auto [old, dim] : llvm::zip(indices, IndexedDims(dims))) {
    Value& index = clamped.emplace_back(Padded(old));
    if (sizes[dim].is_fixed()) continue;
    const Value last = b_.Apply(kSub, b_.Splat(sizes[dim]), {1});
    index = b_.Map(kMin, {index, b_.Splat(last, ShapeOf(index))});
  }
  return clamped;
}

Value Padder::Pad(GatherOp op) {
  return b_.Gather(Compact(op.getInput(), IndexedDims(op.getDims())),
                   ClampedIndices(op.getInput(), op.getIndices(), op.getDims()),
                   op.getDims(), PaddedShapeOf(op));
}

Value Padder::Pad(ScatterOp op) {
  const Shape indexed = IndexedDims(op.getDims());
  const Numbers sizes = SizesOf(op.getUpdate());
  const Shape colliding = DimsOutside(op.getDims(), sizes.size());
  llvm::SmallVector<Value> indices =
      ClampedIndices(op.getInput(), op.getIndices(), op.getDims());
  Value whole = Compact(op.getInput(), indexed);
  Value update = Padded(op.getUpdate());
  if (op.getCombiner() != Combiner::kReplace) {
    update = Masked(op.getUpdate(), colliding,
                    IdentityOf(op.getCombiner(), ElementOf(op)));
  } else if (const Value valid = b_.IsValid(sizes, colliding)) {
    if (indexed.empty()) return nullptr;
    // The padded updates go to one more row, which is then dropped.
    Shape longer(ShapeOf(whole));
    const int64_t spare = longer[indexed[0]]++;
    whole = b_.Resize(whole, longer);
    indices[0] =
        b_.Map(kSelect, {valid, b_.Apply(kMin, indices[0], {spare - 1}),
                         b_.Splat(Number{spare}, ShapeOf(valid))});
  }
  whole = b_.Scatter(op.getCombiner(), whole, update, indices, op.getDims());
  return b_.Spread(b_.Resize(whole, PaddedShapeOf(op)), SizesOf(op), indexed);
}

}  // namespace tarry
