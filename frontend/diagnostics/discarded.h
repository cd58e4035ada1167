// Keeps work that the program times but never uses, as in
//
//     with torch.profiler.profile():
//         model(inputs)
//
// Otherwise that work would be dead code, and the profile would be empty.

#ifndef TARRY_FRONTEND_DIAGNOSTICS_DISCARDED_H_
#define TARRY_FRONTEND_DIAGNOSTICS_DISCARDED_H_

#include <vector>

#include "frontend/record/tape.h"

namespace tarry::frontend {

// If most of the tape's work is dead, holds a result of each call that nothing
// uses. Any other tape keeps the graph that it has outside a profile.
std::vector<Hold> HoldDiscardedResults(const Tape& tape);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_DISCARDED_H_
