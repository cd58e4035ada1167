// Estimates the time and traffic of a sharding plan.

#ifndef TARRY_PASSES_SHARDING_COST_H_
#define TARRY_PASSES_SHARDING_COST_H_

#include <array>
#include <cstdint>

#include "llvm/ADT/ArrayRef.h"
#include "passes/analysis/options.h"
#include "passes/sharding/axes.h"
#include "passes/sharding/bucketing.h"
#include "passes/sharding/plan.h"

namespace tarry::sharding {

struct Traffic {
  int64_t collectives = 0;
  int64_t bytes = 0;
};

struct Estimate {
  double seconds = 0;        // On the busiest device.
  double largest_bytes = 0;  // Of one tensor in that device's memory.
  int64_t ops = 0;
  int64_t split_ops = 0;
  std::array<Traffic, 4> traffic;  // By `Transfer::Kind`.
};

Estimate EstimateCost(const AxisGraph& graph, const Plan& plan,
                      llvm::ArrayRef<Action> actions,
                      const DeviceSpeeds& speeds);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_COST_H_
