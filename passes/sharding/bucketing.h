// Combines all-reduces, and finds them a place among the ops.

#ifndef TARRY_PASSES_SHARDING_BUCKETING_H_
#define TARRY_PASSES_SHARDING_BUCKETING_H_

#include <cstdint>
#include <variant>
#include <vector>

#include "passes/sharding/plan.h"

namespace tarry::sharding {

// Partial values that one collective makes whole.
struct Bucket {
  Combiner combiner;
  mlir::Type element;  // As `PartialElement` gives it.
  std::vector<mlir::Value> values;
  int64_t bytes = 0;
};

using Step = std::variant<mlir::Operation*, Bucket>;

// The ops, nearly in program order, and the all-reduces that they need. Only a
// bucket of one value exceeds `byte_limit`.
std::vector<Step> BucketAllReduces(const Plan& plan, int64_t byte_limit);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_BUCKETING_H_
