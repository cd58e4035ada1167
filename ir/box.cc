#include "ir/box.h"

#include <algorithm>
#include <numeric>

#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

template <typename Op>
Box BoxOf(Op op, mlir::Value part) {
  Box box;
  for (auto [size, offset, stride] :
       llvm::zip(ShapeOf(part), op.getOffsets(), op.getStrides())) {
    box.spans.push_back({.size = size, .offset = offset, .stride = stride});
  }
  for (auto [dim, shift] : llvm::zip(op.getShiftedDims(), op.getShifts())) {
    box.spans[dim].shift = shift;
  }
  return box;
}

bool AreDisjoint(const Span& a, const Span& b) {
  if (a.shift != b.shift) return false;
  return std::max(a.offset, a.last()) < std::min(b.offset, b.last()) ||
         std::max(b.offset, b.last()) < std::min(a.offset, a.last()) ||
         (a.offset - b.offset) % std::gcd(a.stride, b.stride) != 0;
}

std::optional<Span> Relative(const Span& inner, const Span& outer) {
  const int64_t stride = inner.size == 1 ? outer.stride : inner.stride;
  const int64_t distance = inner.offset - outer.offset;
  if (inner.shift != outer.shift || distance % outer.stride != 0 ||
      stride % outer.stride != 0) {
    return std::nullopt;
  }
  const Span span = {.size = inner.size,
                     .offset = distance / outer.stride,
                     .stride = stride / outer.stride};
  if (std::min(span.offset, span.last()) < 0 ||
      std::max(span.offset, span.last()) >= outer.size) {
    return std::nullopt;
  }
  return span;
}

}  // namespace

Box Box::Whole(llvm::ArrayRef<int64_t> shape) {
  Box box;
  for (int64_t size : shape) box.spans.push_back({.size = size});
  return box;
}

Box Box::Of(SliceOp op) { return BoxOf(op, op); }

Box Box::Of(UpdateSliceOp op) { return BoxOf(op, op.getUpdate()); }

Box::Attributes Box::ToAttributes() const {
  Attributes attributes;
  for (auto [dim, span] : llvm::enumerate(spans)) {
    attributes.sizes.push_back(span.size);
    attributes.offsets.push_back(span.offset);
    attributes.strides.push_back(span.stride);
    if (!span.shift) continue;
    attributes.shifted_dims.push_back(static_cast<int64_t>(dim));
    attributes.shifts.push_back(span.shift);
  }
  return attributes;
}

bool Box::IsDisjointFrom(const Box& other) const {
  return llvm::any_of(llvm::zip(spans, other.spans), [](const auto& pair) {
    return std::apply(AreDisjoint, pair);
  });
}

std::optional<Box> Box::RelativeTo(const Box& outer) const {
  Box box;
  for (auto [inner_span, outer_span] : llvm::zip(spans, outer.spans)) {
    const std::optional<Span> span = Relative(inner_span, outer_span);
    if (!span) return std::nullopt;
    box.spans.push_back(*span);
  }
  return box;
}

std::optional<Box> Box::Within(const Box& outer) const {
  Box composed = outer;
  for (auto [span, inner] : llvm::zip(composed.spans, spans)) {
    if (inner.shift && (span.shift || span.stride != 1)) return std::nullopt;
    span = {.size = inner.size,
            .offset = span.offset + inner.offset * span.stride,
            .stride = span.stride * inner.stride,
            .shift = inner.shift ? inner.shift : span.shift};
  }
  return composed;
}

Box Box::Before(ReindexOp op) const {
  Box before;
  for (int64_t dim : op.getDims()) {
    before.spans.push_back(dim == -1 ? Span() : spans[dim]);
  }
  return before;
}

}  // namespace tarry
