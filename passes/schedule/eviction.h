// Evicts one value: frees it between two of its uses, and computes it again for
// the second, along with those of its inputs that are gone by then.

#ifndef TARRY_PASSES_SCHEDULE_EVICTION_H_
#define TARRY_PASSES_SCHEDULE_EVICTION_H_

#include <cstdint>

#include "passes/schedule/timeline.h"

namespace tarry::remat {

// The ways in which an eviction may depart from the default, as bits.
enum Tactic : uint8_t {
  // Repeat a fusion whole, where a slice of it would do.
  kWholeOps = 1,
  // Keep a dead input that is smaller than the value, instead of recomputing
  // it.
  kKeepInputs = 2,
  // Recompute each input for this use alone, instead of sharing a copy with an
  // earlier or a later use. That takes more time and less memory.
  kPrivateCopies = 4,
  // Recompute a long chain of inputs, which takes long even to try.
  kLongChains = 8,
};
using Tactics = unsigned;

struct Eviction {
  bool possible = false;
  Tactics relevant = 0;  // The tactics that would have made a difference.
};

// `value` is live across the step `now`, which does not access it. If that is
// possible, edits `timeline` so that it is not; other values may be instead.
Eviction Evict(const Dataflow& dataflow, Timeline& timeline, ValueId value,
               StepId now, Tactics tactics);

}  // namespace tarry::remat

#endif  // TARRY_PASSES_SCHEDULE_EVICTION_H_
