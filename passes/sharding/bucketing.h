// Combines the reductions of partial values into buckets, and schedules them
// among the ops.

#ifndef TARRY_PASSES_SHARDING_BUCKETING_H_
#define TARRY_PASSES_SHARDING_BUCKETING_H_

#include <cstdint>
#include <variant>
#include <vector>

#include "passes/sharding/plan.h"

namespace tarry::sharding {

// Values of one element type that share a collective.
struct Bucket {
  // The collective is this one among each value's `Plan::TransfersOf`.
  size_t stage = 0;
  std::vector<mlir::Value> values;
};

// An op that comes again, or a bucket that gathers a value again, replaces the
// earlier copy for all that follows.
using Action = std::variant<mlir::Operation*, Bucket>;

// The size for buckets that are to hold `total_bytes` between them.
int64_t BucketLimit(int64_t total_bytes, int64_t most_bytes);

// The ops, nearly in program order, and the all-reduces and reduce-scatters
// that they need. Only a bucket of one value exceeds `byte_limit`.
std::vector<Action> BucketReductions(const Plan& plan, int64_t byte_limit);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_BUCKETING_H_
