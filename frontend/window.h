// The geometry of strided views.

#ifndef TARRY_FRONTEND_WINDOW_H_
#define TARRY_FRONTEND_WINDOW_H_

#include <cstdint>
#include <optional>

#include "frontend/types.h"

namespace tarry::frontend {

// Element `i` lies at `offset` plus the sum of `strides[d] * i[d]`.
struct Layout {
  Ints sizes;
  Ints strides;
  int64_t offset = 0;

  // Whether it starts at 0 and is row-major, with no gaps.
  bool IsContiguous() const;
  // The same, in some order of the dimensions.
  bool IsDense() const;
  // The first position and the one after the last, unless they overflow. The
  // layout must not be empty.
  std::optional<std::pair<int64_t, int64_t>> Bounds() const;
};

// A layout as a slice of a dense tensor, followed by a reindex. All members
// have one entry for each dimension of `shape`.
struct Window {
  Sizes shape;
  Sizes starts, sizes, steps;
  // The layout's dimension that runs through this one, or -1.
  Sizes dims;
};

// Finds `layout` in a dense tensor, which keeps as much of its `shape` as it
// can. There is no window for a layout that overlaps itself or interleaves its
// dimensions. Unless `diagonals`, no two of `dims` are the same.
std::optional<Window> FindWindow(const Layout& layout, Ints shape,
                                 bool diagonals);

// Copies the elements of `width` bytes that `layout` finds in `from`.
void CopyStrided(const Layout& layout, int64_t width, const std::byte* from,
                 std::byte* to);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_WINDOW_H_
