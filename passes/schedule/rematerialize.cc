// The search counts live bytes, but the memory plan leaves gaps in the arena
// and hides temporaries in results. So each attempt corrects the limit of the
// search by how far the last plan was from the budget.

#include "passes/schedule/rematerialize.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "passes/schedule/recipes.h"
#include "passes/schedule/search.h"
#include "support/status.h"

namespace tarry {
namespace {

constexpr int kMostAttempts = 8;
// This many are made even after ample effort, if no plan fits yet.
constexpr int kLeastAttempts = 3;
// Once a plan fits, at most this many attempts look for a faster one.
constexpr int kMostRefinements = 2;
// A plan that leaves one part in this many unused is close enough.
constexpr int64_t kTolerance = 32;
// The first miss lowers the limit by this share besides, and each further miss
// by twice as much as the last.
constexpr int64_t kMarginShare = 256;

struct Attempt {
  remat::Sequence sequence;
  int64_t peak_bytes;
};

}  // namespace

absl::StatusOr<Recomputation> Rematerialize(mlir::func::FuncOp function,
                                            const PassOptions& options,
                                            MayShare may_share,
                                            PlanPeak plan_peak) {
  const int64_t budget = options.memory_budget;
  ASSIGN_OR_RETURN(const int64_t original_peak, plan_peak());
  if (original_peak <= budget) return Recomputation();
  remat::Recipes recipes(function, options.device, may_share);
  const remat::Sequence original = OriginalSequence(recipes.dataflow());
  const auto rank = [&](const Attempt& attempt) {
    return std::tuple(std::max(attempt.peak_bytes, budget),
                      attempt.sequence.added_nanoseconds);
  };

  Attempt best = {original, original_peak};
  // The lowest limit that was too high, and the highest that was not.
  int64_t too_high = original.peak_bytes, low_enough = 0;
  int64_t limit = too_high - (original_peak - budget);
  int64_t effort = 0;
  for (int count = 0, fits = 0; count < kMostAttempts; ++count) {
    if (effort >= remat::kAmpleEffort && (fits > 0 || count >= kLeastAttempts))
      break;
    Attempt attempt = {Search(recipes.dataflow(), limit)};
    effort += attempt.sequence.effort;
    recipes.Apply(attempt.sequence.recipes);
    ASSIGN_OR_RETURN(attempt.peak_bytes, plan_peak());
    const int64_t reached = attempt.sequence.peak_bytes;
    const int64_t spare = budget - attempt.peak_bytes;
    if (rank(attempt) < rank(best)) best = std::move(attempt);
    if (spare >= 0) {
      if (spare <= reached / kTolerance || fits++ == kMostRefinements ||
          best.sequence.added_nanoseconds <= 0) {
        break;
      }
      low_enough = std::max(limit, reached);
      limit = reached + spare;
    } else {
      // A lower limit would not be kept either.
      if (reached > limit + limit / kTolerance) break;
      too_high = reached;
      limit =
          std::min(limit, reached + spare) - (reached / kMarginShare << count);
    }
    if (fits > 0 && (limit <= low_enough || too_high <= limit)) break;
  }
  recipes.Apply(best.sequence.recipes);
  return Recomputation{
      .seconds = 1e-9 * static_cast<double>(std::max<int64_t>(
                            best.sequence.added_nanoseconds, 0)),
      .flops = recipes.FlopsOf(best.sequence.recipes) -
               recipes.FlopsOf(original.recipes)};
}

}  // namespace tarry
