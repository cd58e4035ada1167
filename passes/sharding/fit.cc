#include "passes/sharding/fit.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/sharding/partition.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry::sharding {
namespace {

// Later passes add values, as when they expand a convolution. A graph is taken
// to fit, untried, if this many times all its values would.
constexpr double kGrowthInLaterPasses = 4;
// Trying a proposal takes time too, so it must promise this much.
constexpr double kWorthTrying = 1.03;
// A layer can only be recomputed once its weights have been gathered again. For
// that, gathers may run ahead by this share of the memory for temporaries.
constexpr double kShareAheadToRecompute = 0.25;
// A peak that is this many times another is clearly the higher.
constexpr double kClearlyHigher = 1.25;

// What a proposal needs when nothing is recomputed.
struct Footprint {
  // Whether recomputation has less chance to make this fit than `other`.
  bool IsWorseThan(const Footprint& other) const {
    return peak_bytes >= kClearlyHigher * other.peak_bytes &&
           largest_bytes >= other.largest_bytes &&
           held_bytes >= other.held_bytes;
  }

  double held_bytes = 0, largest_bytes = 0, peak_bytes = 0;
};

struct Outcome {
  Proposal proposal;
  Trial trial;
  bool fits = false;

  double seconds() const {
    return proposal.WeightedSeconds() + trial.recompute_seconds;
  }
  bool Beats(const Outcome& other) const {
    if (fits != other.fits) return fits;
    return fits ? seconds() < other.seconds()
                : trial.peak_bytes < other.trial.peak_bytes;
  }
};

class Fitter {
 public:
  Fitter(const Planner& planner, int64_t budget, TryGraph try_graph)
      : planner_(planner), budget_(budget), try_graph_(try_graph) {}

  bool CouldFit(const Proposal& proposal) const {
    return proposal.held_bytes <= static_cast<double>(budget_);
  }

  // Tries `proposal` with ever fewer weights gathered at once, until it fits.
  // Returns whether it fitted as it was, with nothing recomputed.
  absl::StatusOr<bool> Consider(Proposal proposal) {
    ASSIGN_OR_RETURN(const Trial plain, Try(proposal, /*budget=*/0));
    if (plain.peak_bytes <= budget_) return true;
    const Footprint footprint = {proposal.held_bytes,
                                 proposal.estimate.largest_bytes,
                                 static_cast<double>(plain.peak_bytes)};
    if (IsHopeless(footprint)) return false;
    for (const GatherLimits& limits : LimitsFor(proposal, plain)) {
      planner_.Reschedule(proposal, limits);
      if (!IsPromising(proposal)) return false;
      ASSIGN_OR_RETURN(const Trial trial, Try(proposal, budget_));
      const int64_t excess = trial.peak_bytes - budget_;
      if (excess <= 0) return false;
      if (excess > MostSavedBelow(limits, proposal)) break;
    }
    misfits_.push_back(footprint);
    return false;
  }

  bool IsPromising(const Proposal& proposal) const {
    return !best_ || !best_->fits ||
           proposal.WeightedSeconds() * kWorthTrying < best_->seconds();
  }

  std::optional<Outcome>& best() { return best_; }

 private:
  // A search that fails is the slowest of all, and so is not made for a
  // proposal that is worse in every way than one that did not fit.
  bool IsHopeless(const Footprint& footprint) const {
    return llvm::any_of(misfits_, [&](const Footprint& misfit) {
      return footprint.IsWorseThan(misfit);
    });
  }

  absl::StatusOr<Trial> Try(const Proposal& proposal, int64_t budget) {
    ASSIGN_OR_RETURN(const Trial trial,
                     try_graph_(*Partition(proposal.plan,
                                           proposal.schedule.actions, kBusiest),
                                budget));
    Outcome outcome = {proposal, trial, trial.peak_bytes <= budget_};
    if (!best_ || outcome.Beats(*best_)) best_ = std::move(outcome);
    return trial;
  }

  // The most memory that lower limits than `limits` could save.
  static int64_t MostSavedBelow(const GatherLimits& limits,
                                const Proposal& proposal) {
    // Beside the buckets in use, one of each kind is under way.
    const auto in_flight =
        2 * (limits.bucket_bytes +
             static_cast<int64_t>(proposal.estimate.largest_bytes));
    return limits.kept_bytes + limits.ahead_bytes + 2 * in_flight;
  }

  // Gathering a weight again is taken to be cheaper than recomputing as many
  // bytes of activations, since it overlaps other work.
  std::vector<GatherLimits> LimitsFor(const Proposal& proposal,
                                      const Trial& plain) const {
    const GatherLimits usual = proposal.limits;
    if (!proposal.strategy.state) return {usual};
    const int64_t bucket = planner_.FrugalBucketBytes(proposal);
    const int64_t room =
        proposal.schedule.distinct_bytes - (plain.peak_bytes - budget_);
    const auto far_ahead = static_cast<int64_t>(
        kShareAheadToRecompute *
        (static_cast<double>(budget_) - proposal.held_bytes));
    std::vector<GatherLimits> limits;
    if (room > 2 * bucket) {
      limits.push_back({bucket, usual.ahead_bytes, room - 2 * bucket});
    } else if (room < 0 && proposal.schedule.distinct_bytes > 0) {
      limits.push_back({bucket, far_ahead, far_ahead});
    }
    limits.push_back({bucket, usual.ahead_bytes, 0});
    limits.push_back({0, 0, 0});
    return limits;
  }

  const Planner& planner_;
  const int64_t budget_;
  const TryGraph try_graph_;
  std::optional<Outcome> best_;
  std::vector<Footprint> misfits_;
};

}  // namespace

absl::StatusOr<Proposal> Fit(const Planner& planner, Proposal fastest,
                             int64_t budget, TryGraph try_graph,
                             std::vector<std::string>& notes) {
  if (kGrowthInLaterPasses * fastest.estimate.total_bytes <=
      static_cast<double>(budget))
    return fastest;
  Fitter fitter(planner, budget, try_graph);
  if (fitter.CouldFit(fastest)) {
    ASSIGN_OR_RETURN(const bool fits, fitter.Consider(fastest));
    if (fits) return fastest;
  }
  std::vector<Proposal> others = planner.Frugal();
  for (const Proposal& proposal : others) {
    if (fitter.CouldFit(proposal) && fitter.IsPromising(proposal))
      RETURN_IF_ERROR(fitter.Consider(proposal).status());
  }
  Proposal chosen = fitter.best() ? std::move(fitter.best()->proposal)
                                  : std::move(*std::ranges::min_element(
                                        others, {}, &Proposal::held_bytes));
  // Its peak is reported as the least that the graph needs.
  if (!fitter.best()) planner.Reschedule(chosen, {0, 0, 0});
  if (chosen.strategy.state) {
    notes = {absl::StrCat("Splits the work and the state, to fit in ",
                          InBytes(static_cast<double>(budget)), ": ",
                          planner.Describe(chosen), ".")};
  }
  return chosen;
}

}  // namespace tarry::sharding
