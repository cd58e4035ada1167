#include "frontend/record/strided_layout.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "support/math.h"

namespace tarry::frontend {
namespace {

// Whether dimension `d` of `layout` reaches more than one element.
bool Moves(const StridedLayout& layout, size_t d) {
  return layout.sizes[d] > 1 && layout.strides[d] != 0;
}

// Writes each stride, and the offset, as digits whose radices are `shape`.
std::optional<StridedSlice> Fit(const StridedLayout& layout, Ints shape,
                                bool diagonals) {
  const size_t rank = shape.size();
  StridedSlice slice{ToSizes(shape), Sizes(rank, 0), Sizes(rank, 1),
                     Sizes(rank, 1), Sizes(rank, -1)};
  int64_t offset = layout.offset;
  for (size_t d = rank; d-- > 0 && offset > 0; offset /= shape[d]) {
    slice.starts[d] = offset % shape[d];
  }
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    if (!Moves(layout, dim)) continue;
    const int64_t size = layout.sizes[dim];
    int64_t stride = layout.strides[dim];
    for (size_t d = rank; d-- > 0 && stride > 0; stride /= shape[d]) {
      const int64_t step = stride % shape[d];
      if (step == 0) continue;
      if (slice.dims[d] >= 0 || (!diagonals && step != stride) ||
          slice.starts[d] + (size - 1) * step >= shape[d]) {
        return std::nullopt;
      }
      slice.sizes[d] = size;
      slice.steps[d] = step;
      slice.dims[d] = static_cast<int64_t>(dim);
    }
    if (stride != 0) return std::nullopt;
  }
  return slice;
}

// Whether each dimension of `layout` steps either over whole blocks of `block`
// elements, or within one.
bool Respects(const StridedLayout& layout, int64_t block) {
  int64_t last = layout.offset % block;
  for (size_t d = 0; d < layout.sizes.size(); ++d) {
    if (layout.strides[d] % block == 0) continue;
    last += (layout.sizes[d] - 1) * layout.strides[d];
  }
  return last < block;
}

// Another shape for the elements of `shape`, with a dimension for each of the
// layout's strides. It keeps the boundaries that the layout respects.
Sizes Regroup(const StridedLayout& layout, Ints shape) {
  Sizes strides;
  for (size_t d = 0; d < layout.sizes.size(); ++d) {
    if (Moves(layout, d)) strides.push_back(layout.strides[d]);
  }
  std::ranges::sort(strides, std::greater());
  // Descends from the element count to 1, each dividing the one before.
  Sizes blocks = {Product(shape)};
  for (size_t i = 0; i + 1 < strides.size(); ++i) {
    blocks.push_back(std::gcd(blocks.back(), strides[i]));
  }
  blocks.push_back(1);
  int64_t block = blocks.front();
  for (int64_t size : shape) {
    block /= size;
    const auto next = std::ranges::lower_bound(blocks, block, std::greater());
    if (*next != block && next[-1] % block == 0 && block % *next == 0 &&
        Respects(layout, block)) {
      blocks.insert(next, block);
    }
  }
  Sizes regrouped;
  for (size_t i = 1; i < blocks.size(); ++i) {
    regrouped.push_back(blocks[i - 1] / blocks[i]);
  }
  return regrouped;
}

template <int64_t kWidth>
void CopyRow(const std::byte* from, int64_t stride, int64_t size,
             std::byte* to) {
  for (int64_t i = 0; i < size; ++i) {
    std::memcpy(to + i * kWidth, from + i * stride * kWidth, kWidth);
  }
}

}  // namespace

bool StridedLayout::IsContiguous() const {
  int64_t expected = 1;
  for (size_t d = sizes.size(); d-- > 0; expected *= sizes[d]) {
    if (sizes[d] != 1 && strides[d] != expected) return false;
  }
  return offset == 0;
}

bool StridedLayout::IsDense() const {
  const int64_t count = Product(sizes);
  for (int64_t expected = 1; expected < count;) {
    size_t d = 0;
    while (d < sizes.size() && (sizes[d] == 1 || strides[d] != expected)) ++d;
    if (d == sizes.size()) return false;
    expected *= sizes[d];
  }
  return offset == 0;
}

std::optional<std::pair<int64_t, int64_t>> StridedLayout::Bounds() const {
  int64_t first = offset, end = 0;
  if (__builtin_add_overflow(offset, 1, &end)) return std::nullopt;
  for (size_t d = 0; d < sizes.size(); ++d) {
    int64_t reach = 0;
    int64_t& bound = strides[d] < 0 ? first : end;
    if (__builtin_mul_overflow(sizes[d] - 1, strides[d], &reach) ||
        __builtin_add_overflow(bound, reach, &bound)) {
      return std::nullopt;
    }
  }
  return std::pair(first, end);
}

std::optional<StridedSlice> MatchSlice(const StridedLayout& layout, Ints shape,
                                       bool diagonals) {
  for (size_t d = 0; d < layout.sizes.size(); ++d) {
    if (Moves(layout, d) && layout.strides[d] < 0) return std::nullopt;
  }
  if (auto slice = Fit(layout, shape, diagonals)) return slice;
  return Fit(layout, Regroup(layout, shape), diagonals);
}

void CopyStrided(const StridedLayout& layout, int64_t width,
                 const std::byte* from, std::byte* to) {
  from += layout.offset * width;
  if (StridedLayout{layout.sizes, layout.strides}.IsContiguous()) {
    std::memcpy(to, from, Product(layout.sizes) * width);
    return;
  }
  const int64_t size = layout.sizes[0], stride = layout.strides[0];
  if (layout.sizes.size() == 1) {
    const auto copy = width == 1   ? CopyRow<1>
                      : width == 2 ? CopyRow<2>
                      : width == 4 ? CopyRow<4>
                                   : CopyRow<8>;
    copy(from, stride, size, to);
    return;
  }
  StridedLayout inner{layout.sizes.subspan(1), layout.strides.subspan(1)};
  const int64_t inner_bytes = Product(inner.sizes) * width;
  for (int64_t i = 0; i < size; ++i, inner.offset += stride) {
    CopyStrided(inner, width, from, to + i * inner_bytes);
  }
}

}  // namespace tarry::frontend
