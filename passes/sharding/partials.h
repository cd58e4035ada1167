// Puts off all-reduces until there is less to send.

#ifndef TARRY_PASSES_SHARDING_PARTIALS_H_
#define TARRY_PASSES_SHARDING_PARTIALS_H_

#include "passes/sharding/plan.h"

namespace tarry::sharding {

// Lets linear ops work on partial values where that leads to a smaller one: a
// sum of gradients is all-reduced once, instead of each of its terms.
void CarryPartials(Plan& plan);

// A whole value must have the same bits on every device, or their branches
// part. So a float scatter that all would run by atomics is left to the first.
void BroadcastScatters(Plan& plan);

// The same for dots, convolutions and attention, on devices whose libraries
// round differently.
void BroadcastLibraryCalls(Plan& plan);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_PARTIALS_H_
