// Decides where values stay partial: one term per device, not yet all-reduced.

#ifndef TARRY_PASSES_SHARDING_PARTIALS_H_
#define TARRY_PASSES_SHARDING_PARTIALS_H_

#include <cstdint>

#include "passes/sharding/plan.h"

namespace tarry::sharding {

// Lets linear ops work on partial values where that leads to a smaller one: a
// sum of gradients is all-reduced once, instead of each of its terms. An op
// that was split then runs whole, unless its result exceeds `most_bytes`.
// Returns whether any does.
bool CarryPartials(Plan& plan, int64_t most_bytes);

// A replicated value must have the same bits on every device, or control flow
// diverges. So only the first device runs an unsplit float scatter by atomics.
void BroadcastScatters(Plan& plan);

// The same for dots, convolutions and attention, on devices whose libraries
// round differently.
void BroadcastLibraryCalls(Plan& plan);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_PARTIALS_H_
