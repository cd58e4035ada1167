// Propagates the selected axes, and the homes of state, to a sharding for every
// value.

#ifndef TARRY_PASSES_SHARDING_PROPAGATION_H_
#define TARRY_PASSES_SHARDING_PROPAGATION_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "passes/analysis/options.h"
#include "passes/sharding/axes.h"
#include "passes/sharding/plan.h"
#include "passes/sharding/state.h"

namespace tarry::sharding {

struct Strategy {
  std::vector<int64_t> axes;  // From `SelectAxes`.
  // If unset, no tensor has a home, and ops follow the axes alone.
  std::optional<StateCriteria> state;
  int64_t most_gathered_bytes = INT64_MAX;  // As in `SplitPricer`.
  // Whether the terms of a split gradient, as from two micro-batches, are added
  // up whole and reduced once. That sends less, and holds the whole sum.
  bool sums_whole_gradients = true;
};

Plan Propagate(const AxisGraph& graph, const Strategy& strategy,
               const PassOptions& options);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_PROPAGATION_H_
