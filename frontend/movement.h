// The functions that views are made of. Each appends one call to a tape.

#ifndef TARRY_FRONTEND_MOVEMENT_H_
#define TARRY_FRONTEND_MOVEMENT_H_

#include <cstdint>

#include "frontend/tape.h"
#include "frontend/types.h"
#include "frontend/window.h"

namespace tarry::frontend {

ValuePtr Zeros(Tape& tape, const Type& type);

ValuePtr Convert(Tape& tape, ValuePtr value, DType dtype);

// The same bytes as `count` elements of `dtype`, cut short or followed by
// zeros.
ValuePtr Reinterpret(Tape& tape, ValuePtr value, DType dtype, int64_t count);

// The elements that `layout` finds in `base`. Its offset is a run-time input.
ValuePtr Extract(Tape& tape, ValuePtr base, const Layout& layout);

// `base` with `update` in the place of those elements.
ValuePtr Insert(Tape& tape, ValuePtr base, const Layout& layout,
                ValuePtr update);

// `value` with its dimensions in the order in which a dense `layout` has them.
ValuePtr ToPhysicalOrder(Tape& tape, ValuePtr value, const Layout& layout);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_MOVEMENT_H_
