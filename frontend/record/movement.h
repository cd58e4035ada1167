// The functions that views are made of. Each appends one call to a tape.

#ifndef TARRY_FRONTEND_RECORD_MOVEMENT_H_
#define TARRY_FRONTEND_RECORD_MOVEMENT_H_

#include <cstdint>

#include "frontend/record/strided_layout.h"
#include "frontend/record/tape.h"
#include "frontend/record/types.h"

namespace tarry::frontend {

ValuePtr Zeros(Tape& tape, const Type& type);

ValuePtr Convert(Tape& tape, ValuePtr value, DType dtype);

// An equal value, which may lie otherwise on the devices.
ValuePtr Copy(Tape& tape, ValuePtr value);

// The same bytes as `count` elements of `dtype`, cut short or followed by
// zeros.
ValuePtr Reinterpret(Tape& tape, ValuePtr value, DType dtype, int64_t count);

// The elements that `layout` finds in `base`. Its offset is a run-time input.
ValuePtr Extract(Tape& tape, ValuePtr base, const StridedLayout& layout);

// `base` with `update` in the place of those elements.
ValuePtr Insert(Tape& tape, ValuePtr base, const StridedLayout& layout,
                ValuePtr update);

// The sizes of a dense `layout`, in the order in which it has them in memory.
Sizes PhysicalSizes(const StridedLayout& layout);
// `value` with its dimensions in that order.
ValuePtr ToPhysicalOrder(Tape& tape, ValuePtr value,
                         const StridedLayout& layout);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_MOVEMENT_H_
