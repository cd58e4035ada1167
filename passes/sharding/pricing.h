// Chooses the split of a contraction or a lookup that touches split state, by
// what each split would cost. With w split along n, and x along the batch m:
//
//   y = dot x, w      split m    gather w             for a large batch
//                     split n    gather x, and then   for a small batch, or a
//                                reshard y            huge w

#ifndef TARRY_PASSES_SHARDING_PRICING_H_
#define TARRY_PASSES_SHARDING_PRICING_H_

#include <cstdint>

#include "llvm/ADT/ArrayRef.h"
#include "passes/analysis/options.h"
#include "passes/sharding/plan.h"
#include "passes/sharding/state.h"

namespace tarry::sharding {

struct SplitPricer {
  // `plan` must have the op's operands. `selected` are the op's splits along
  // the selected axes, and `usual` is the one that its neighbours would take.
  OpSplit Cheapest(mlir::Operation* op, const IterationSpace& space,
                   llvm::ArrayRef<IndexSplit> selected, OpSplit usual) const;

  const Plan& plan;
  const Homes& homes;
  const DeviceSpeeds& speeds;
  // State is put together on a device beyond this size only as a last resort.
  int64_t most_gathered_bytes = INT64_MAX;
};

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_PRICING_H_
