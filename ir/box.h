// The part of a tensor that a slice reads or an update_slice writes.

#ifndef TARRY_IR_BOX_H_
#define TARRY_IR_BOX_H_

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

struct Box {
  llvm::SmallVector<Span, 6> spans;

  static Box Whole(llvm::ArrayRef<int64_t> shape);
  static Box Of(SliceOp op);
  static Box Of(UpdateSliceOp op);

  struct Attributes {
    Shape sizes, offsets, strides, shifted_dims;
    llvm::SmallVector<mlir::Value, 2> shifts;
  };
  Attributes ToAttributes() const;

  // False may also mean that the answer depends on the shifts.
  bool IsDisjointFrom(const Box& other) const;
  // This box in the coordinates of `outer`, if it is provably inside `outer`.
  std::optional<Box> RelativeTo(const Box& outer) const;
  // The inverse of `RelativeTo`: composes a box given in the coordinates of
  // `outer` with `outer`. Fails if the shifts cannot be combined.
  std::optional<Box> Within(const Box& outer) const;
  // The part of the input of `op` that this box of its result reads.
  Box Before(ReindexOp op) const;

  bool operator==(const Box&) const = default;
};

}  // namespace tarry

#endif  // TARRY_IR_BOX_H_
