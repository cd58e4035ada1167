// Searches for the fastest sequence of recipes that stays within a limit.

#ifndef TARRY_PASSES_SCHEDULE_SEARCH_H_
#define TARRY_PASSES_SCHEDULE_SEARCH_H_

#include <cstdint>
#include <vector>

#include "passes/schedule/dataflow.h"

namespace tarry::remat {

struct Sequence {
  std::vector<RecipeId> recipes;
  int64_t peak_bytes = 0;  // Of the temporaries, if they pack with no gaps.
  int64_t added_nanoseconds = 0;
  int64_t effort = 0;  // Of the search that found it, in steps tried.
};

// A second or two of searching. After that, no further search starts that could
// only refine a result.
inline constexpr int64_t kAmpleEffort = 1'000'000;

// The function's ops as they are.
Sequence OriginalSequence(const Dataflow& dataflow);

// If no sequence that it finds is within `limit_bytes`, gives the smallest. The
// effort is about linear in the number of ops. A recent search is not run
// again, but gives the same result and the same `effort`.
Sequence Search(const Dataflow& dataflow, int64_t limit_bytes);

}  // namespace tarry::remat

#endif  // TARRY_PASSES_SCHEDULE_SEARCH_H_
