// Keeps work that the program times but never uses, as in
//
//     with torch.profiler.profile():
//         model(inputs)
//
// or between two calls of `torch.cuda.synchronize()`. Otherwise that work would
// be dead code, and would seem to take no time.

#ifndef TARRY_FRONTEND_DIAGNOSTICS_DISCARDED_H_
#define TARRY_FRONTEND_DIAGNOSTICS_DISCARDED_H_

#include <cstdint>
#include <vector>

#include "frontend/record/tape.h"

namespace tarry::frontend {

// If most of the tape's work is dead, holds a result of each call that nothing
// uses. Any other tape keeps the graph that it has when it is not timed. Warns
// if those results take more than `most_bytes`, and holds only some.
std::vector<Hold> HoldDiscardedResults(const Tape& tape, int64_t most_bytes);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_DISCARDED_H_
