// The part of a tensor that a slice reads or an update_slice writes.

#ifndef TARRY_PASSES_REGION_H_
#define TARRY_PASSES_REGION_H_

#include <cstdint>
#include <optional>

#include "ir/dialect.h"

namespace tarry {

// The positions `offset + shift + stride * i` of one dimension, for i < size.
struct Span {
  int64_t size = 1;
  int64_t offset = 0;
  int64_t stride = 1;
  mlir::Value shift = {};

  int64_t last() const { return offset + (size - 1) * stride; }
  bool operator==(const Span&) const = default;
};

struct Region {
  llvm::SmallVector<Span, 6> spans;

  static Region Whole(llvm::ArrayRef<int64_t> shape);
  static Region Of(SliceOp op);
  static Region Of(UpdateSliceOp op);

  struct Attributes {
    Shape sizes, offsets, strides, shifted_dims;
    llvm::SmallVector<mlir::Value, 2> shifts;
  };
  Attributes ToAttributes() const;

  // False may also mean that the answer depends on the shifts.
  bool IsDisjointFrom(const Region& other) const;
  // This region as a part of `outer`, if it surely lies within it.
  std::optional<Region> RelativeTo(const Region& outer) const;
  // The other way round, for a region of the part `outer`. Shifts cannot always
  // be combined.
  std::optional<Region> Within(const Region& outer) const;
  // The part of the input of `op` that this region of its result reads.
  Region Before(ReindexOp op) const;

  bool operator==(const Region&) const = default;
};

}  // namespace tarry

#endif  // TARRY_PASSES_REGION_H_
