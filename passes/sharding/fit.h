// Chooses the fastest proposal that fits the memory budget.
//
// Only compiling a device's graph tells its peak, and what rematerialisation
// would cost. So the promising proposals are tried, the fastest first, until
// none of the rest could beat the best.

#ifndef TARRY_PASSES_SHARDING_FIT_H_
#define TARRY_PASSES_SHARDING_FIT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/sharding/planner.h"
#include "passes/sharding/sharding.h"

namespace tarry::sharding {

// `fastest` and `notes` are from `planner.Fastest`; the notes are replaced if
// another proposal is chosen. If none fits, gives the one with the lowest peak.
absl::StatusOr<Proposal> Fit(const Planner& planner, Proposal fastest,
                             int64_t budget, TryGraph try_graph,
                             std::vector<std::string>& notes);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_FIT_H_
