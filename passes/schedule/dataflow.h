// What rematerialisation knows of a scheduled function: its temporaries, and
// the recipes that compute them.

#ifndef TARRY_PASSES_SCHEDULE_DATAFLOW_H_
#define TARRY_PASSES_SCHEDULE_DATAFLOW_H_

#include <climits>
#include <cstdint>
#include <utility>
#include <vector>

#include "llvm/ADT/SmallVector.h"

namespace tarry::remat {

inline constexpr int kNone = -1;

using ValueId = int;
using RecipeId = int;

// An op of the function, or the part of a fusion that gives one result.
struct Recipe {
  // Distinct temporaries. Arguments and returned values always have memory.
  llvm::SmallVector<ValueId, 4> inputs;
  llvm::SmallVector<ValueId, 2> outputs;
  // Each input, with an output that takes its memory if the input dies here.
  llvm::SmallVector<std::pair<ValueId, ValueId>, 2> in_place;
  int64_t scratch_bytes = 0;
  int64_t nanoseconds = 0;
  // The first op that overwrites one of the arguments that this recipe reads.
  int deadline = INT_MAX;
  // It runs exactly once, where it is: it can fail, communicates, or gives a
  // result of the function.
  bool pinned = false;
};

struct Temporary {
  int64_t bytes = 0;
  // Computes it again, together with the other results of its op.
  RecipeId whole = kNone;
  // Computes it alone, from its op's operands and other results.
  RecipeId slice = kNone;
};

struct Dataflow {
  std::vector<Temporary> values;
  // The first `op_count` are the function's ops, in their order.
  std::vector<Recipe> recipes;
  int op_count = 0;
};

}  // namespace tarry::remat

#endif  // TARRY_PASSES_SCHEDULE_DATAFLOW_H_
