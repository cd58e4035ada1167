// Combines all-reduces into buckets, and schedules them among the ops.

#ifndef TARRY_PASSES_SHARDING_BUCKETING_H_
#define TARRY_PASSES_SHARDING_BUCKETING_H_

#include <cstdint>
#include <variant>
#include <vector>

#include "passes/sharding/plan.h"

namespace tarry::sharding {

// Partial values that are all-reduced together.
struct Bucket {
  Combiner combiner;
  mlir::Type element;  // Widened.
  AxisSet axes;
  std::vector<mlir::Value> values;
  int64_t bytes = 0;
};

using Action = std::variant<mlir::Operation*, Bucket>;

// The ops, nearly in program order, and the all-reduces that they need. Only a
// bucket of one value exceeds `byte_limit`.
std::vector<Action> BucketAllReduces(const Plan& plan, int64_t byte_limit);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_BUCKETING_H_
