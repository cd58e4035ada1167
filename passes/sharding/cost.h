// How long a plan would take.

#ifndef TARRY_PASSES_SHARDING_COST_H_
#define TARRY_PASSES_SHARDING_COST_H_

#include <cstdint>

#include "llvm/ADT/ArrayRef.h"
#include "passes/sharding/axes.h"
#include "passes/sharding/bucketing.h"
#include "passes/sharding/plan.h"
#include "passes/sharding/sharding.h"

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
  Traffic all_reduces;
  Traffic all_gathers;
};

// The time that one device takes for all of `op`.
double Seconds(mlir::Operation* op, const DeviceSpeeds& speeds);

// What it costs the devices to meet once. Each has to wait for the slowest, and
// to be woken, which no measurement of an idle exchange shows.
double MeetingSeconds(const DeviceSpeeds& speeds);

Estimate EstimateCost(const AxisGraph& graph, const Plan& plan,
                      llvm::ArrayRef<Step> steps, const DeviceSpeeds& speeds);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_COST_H_
