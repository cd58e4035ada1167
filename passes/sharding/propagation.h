// Propagates the selected axes to a sharding for every value.

#ifndef TARRY_PASSES_SHARDING_PROPAGATION_H_
#define TARRY_PASSES_SHARDING_PROPAGATION_H_

#include <cstdint>

#include "llvm/ADT/ArrayRef.h"
#include "passes/analysis/options.h"
#include "passes/sharding/axes.h"
#include "passes/sharding/plan.h"

namespace tarry::sharding {

// Runs each op replicated or split along one index. `selected` is the result of
// `SelectAxes`.
Plan Propagate(const AxisGraph& graph, llvm::ArrayRef<int64_t> selected,
               const PassOptions& options);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_PROPAGATION_H_
