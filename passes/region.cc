#include "passes/region.h"

#include <algorithm>
#include <numeric>

#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

template <typename Op>
Region RegionOf(Op op, mlir::Value part) {
  Region region;
  for (auto [size, offset, stride] :
       llvm::zip(ShapeOf(part), op.getOffsets(), op.getStrides())) {
    region.spans.push_back({.size = size, .offset = offset, .stride = stride});
  }
  for (auto [dim, shift] : llvm::zip(op.getShiftedDims(), op.getShifts())) {
    region.spans[dim].shift = shift;
  }
  return region;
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

Region Region::Whole(llvm::ArrayRef<int64_t> shape) {
  Region region;
  for (int64_t size : shape) region.spans.push_back({.size = size});
  return region;
}

Region Region::Of(SliceOp op) { return RegionOf(op, op); }

Region Region::Of(UpdateSliceOp op) { return RegionOf(op, op.getUpdate()); }

Region::Attributes Region::ToAttributes() const {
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

bool Region::IsDisjointFrom(const Region& other) const {
  return llvm::any_of(llvm::zip(spans, other.spans), [](const auto& pair) {
    return std::apply(AreDisjoint, pair);
  });
}

std::optional<Region> Region::RelativeTo(const Region& outer) const {
  Region region;
  for (auto [inner_span, outer_span] : llvm::zip(spans, outer.spans)) {
    const std::optional<Span> span = Relative(inner_span, outer_span);
    if (!span) return std::nullopt;
    region.spans.push_back(*span);
  }
  return region;
}

std::optional<Region> Region::Within(const Region& outer) const {
  Region composed = outer;
  for (auto [span, inner] : llvm::zip(composed.spans, spans)) {
    if (inner.shift && (span.shift || span.stride != 1)) return std::nullopt;
    span = {.size = inner.size,
            .offset = span.offset + inner.offset * span.stride,
            .stride = span.stride * inner.stride,
            .shift = inner.shift ? inner.shift : span.shift};
  }
  return composed;
}

Region Region::Before(ReindexOp op) const {
  Region before;
  for (int64_t dim : op.getDims()) {
    before.spans.push_back(dim == -1 ? Span() : spans[dim]);
  }
  return before;
}

}  // namespace tarry
