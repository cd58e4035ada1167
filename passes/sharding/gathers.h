// Schedules the all-gathers of split state: in buckets, ahead of their use, and
// anew for a later use, so that a device holds only a few weights whole.
//
//   before   y = dot x, w1            after   a = all_gather w1
//            z = dot y, w2                    b = all_gather w2
//            ...                              y = dot x, a
//            dx = dot dy, w1'                 z = dot y, b
//                                             c = all_gather w1
//                                             ...
//                                             dx = dot dy, c'

#ifndef TARRY_PASSES_SHARDING_GATHERS_H_
#define TARRY_PASSES_SHARDING_GATHERS_H_

#include <cstdint>
#include <vector>

#include "llvm/ADT/ArrayRef.h"
#include "passes/sharding/bucketing.h"
#include "passes/sharding/plan.h"

namespace tarry::sharding {

// All count the bytes of gathered values.
struct GatherLimits {
  int64_t bucket_bytes = 0;
  // Gathers start this far ahead of their use. Unless it is 0, that is at least
  // one bucket.
  int64_t ahead_bytes = 0;
  // The values that were used last stay whole for their next use, up to this.
  int64_t kept_bytes = INT64_MAX;

  bool operator==(const GatherLimits&) const = default;
};

struct GatherSchedule {
  std::vector<Action> actions;
  int64_t distinct_bytes = 0;  // Counts each value once.
  int64_t repeated_bytes = 0;  // The gathers after a value's first.
};

// Adds to `actions` the gathers of the arguments, and of what is made from them
// alone and element by element, such as a weight's cast to bfloat16.
GatherSchedule ScheduleGathers(const Plan& plan, llvm::ArrayRef<Action> actions,
                               GatherLimits limits);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_GATHERS_H_
