// The geometry of strided views.

#ifndef TARRY_FRONTEND_RECORD_STRIDED_LAYOUT_H_
#define TARRY_FRONTEND_RECORD_STRIDED_LAYOUT_H_

#include <cstdint>
#include <optional>

#include "frontend/record/types.h"

namespace tarry::frontend {

// Element `i` lies at `offset` plus the sum of `strides[d] * i[d]`.
struct StridedLayout {
  Ints sizes;
  Ints strides;
  int64_t offset = 0;

  // Whether it starts at 0 and is row-major, with no gaps.
  bool IsContiguous() const;
  // Whether it is contiguous in some order of the dimensions.
  bool IsDense() const;
  // The first position and the one after the last, unless they overflow. The
  // layout must not be empty.
  std::optional<std::pair<int64_t, int64_t>> Bounds() const;
};

// A layout as a slice of a dense tensor, followed by a reindex. All members
// have one entry for each dimension of `shape`.
struct StridedSlice {
  Sizes shape;
  Sizes starts, sizes, steps;
  // The layout's dimension that runs through this one, or -1.
  Sizes dims;
};

// Expresses `layout` as a slice of a dense tensor, whose shape is as close to
// `shape` as possible. Fails for a layout that overlaps itself or interleaves
// its dimensions. Unless `diagonals`, no two of `dims` are the same.
std::optional<StridedSlice> MatchSlice(const StridedLayout& layout, Ints shape,
                                       bool diagonals);

// Copies the elements of `width` bytes that `layout` finds in `from`.
void CopyStrided(const StridedLayout& layout, int64_t width,
                 const std::byte* from, std::byte* to);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_STRIDED_LAYOUT_H_
