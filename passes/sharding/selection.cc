#include "passes/sharding/selection.h"

#include <tuple>
#include <utility>

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "passes/analysis/cost.h"
#include "support/math.h"

namespace tarry::sharding {
namespace {

// The batch and a layer's width often run through the same dots. These weights
// favour the batch, which is outermost and does not run through parameters.
constexpr double kInnerIndexWeight = 0.5;
constexpr double kStateWeight = 0.6;

// A batch is outermost in at least half of its work, since only the gradients
// of weights sum over it. A width is outermost in at most half of those.
constexpr double kOutermostShareOfBatch = 0.4;

// An axis with under this fraction of the best axis's work is not split.
constexpr double kNegligible = 1.0 / 16;

struct Candidate {
  int64_t axis = 0;
  std::vector<unsigned> nodes;
  // The time that a split would save in heavy ops and in the others, weighted.
  double heavy = 0, light = 0;
  int64_t dots = 0;          // Or other library calls.
  double batch_balance = 0;  // Positive if it seems to be a batch.
};

// The measured speeds are left out, so that noise cannot change the choice.
double WorkOf(const OpAxes& node) { return Seconds(node.op, DeviceSpeeds{}); }

std::vector<Candidate> RankCandidates(const AxisGraph& graph) {
  llvm::MapVector<int64_t, Candidate> by_axis;
  for (auto [n, node] : llvm::enumerate(graph.nodes)) {
    const double work = WorkOf(node);
    for (auto [index, axis] : llvm::enumerate(node.axes)) {
      if (axis == OpAxes::kNoAxis) continue;
      Candidate& candidate = by_axis[axis];
      if (!candidate.nodes.empty() && candidate.nodes.back() == n) continue;
      candidate.nodes.push_back(n);
      candidate.dots += llvm::isa<CallLike>(node.op) ? 1 : 0;
      (node.heavy() ? candidate.heavy : candidate.light) +=
          index == 0 ? work : work * kInnerIndexWeight;
      if (node.heavy()) {
        candidate.batch_balance +=
            work * ((index == 0 ? 1 : 0) - kOutermostShareOfBatch);
      }
    }
  }
  std::vector<Candidate> candidates;
  for (auto& [id, candidate] : by_axis) {
    const Axis& axis = graph.axes[id];
    const double busiest =
        static_cast<double>(CeilDiv(axis.pieces, graph.mesh.size())) /
        static_cast<double>(axis.pieces);
    const double weight = (1 - busiest) * (axis.state ? kStateWeight : 1);
    candidate.axis = id;
    candidate.heavy *= weight;
    candidate.light *= weight;
    candidates.push_back(std::move(candidate));
  }
  llvm::stable_sort(candidates, [](const Candidate& a, const Candidate& b) {
    return std::tie(a.heavy, a.light) > std::tie(b.heavy, b.light);
  });
  return candidates;
}

class Selector {
 public:
  explicit Selector(const AxisGraph& graph)
      : graph_(graph), claimed_(graph.nodes.size()) {}

  std::vector<int64_t> Run(AxisCriteria criteria) && {
    const std::vector<Candidate> candidates = RankCandidates(graph_);
    const auto asked_for = [&](const Candidate& candidate) {
      const Axis& axis = graph_.axes[candidate.axis];
      return axis.hinted || (criteria.arrivals && axis.arrives);
    };
    for (const Candidate& candidate : candidates) {
      if (asked_for(candidate)) Take(candidate);
    }
    if (criteria.layers) TakeLayers(candidates);
    if (!criteria.heavy) return taken_.takeVector();
    for (const Candidate& candidate : candidates) {
      if (criteria.batches && candidate.batch_balance <= 0) continue;
      if (!IsTaken(candidate) && IsWorthSplitting(candidate, criteria.any) &&
          IsMostlyUnclaimed(candidate)) {
        Take(candidate);
      }
    }
    if (criteria.between_layers && !candidates.empty() &&
        !IsTaken(candidates.front()) &&
        IsWorthSplitting(candidates.front(), /*any=*/true))
      Take(candidates.front());
    return taken_.takeVector();
  }

 private:
  bool IsTaken(const Candidate& candidate) const {
    return taken_.contains(candidate.axis);
  }

  // The batch and the residual stream run through every layer. So the axes with
  // the fewest dots go first, and claim the dots before those two can. Of
  // equals the widest goes first, so that the narrower values travel.
  void TakeLayers(std::vector<Candidate> candidates) {
    llvm::stable_sort(candidates, [&](const Candidate& a, const Candidate& b) {
      return std::pair(a.dots, -graph_.axes[a.axis].pieces) <
             std::pair(b.dots, -graph_.axes[b.axis].pieces);
    });
    for (const Candidate& candidate : candidates) {
      const Axis& axis = graph_.axes[candidate.axis];
      if (candidate.dots > 0 && !IsTaken(candidate) && !axis.replicated &&
          DividesEvenly(axis.pieces, graph_.mesh.size()) &&
          IsMostlyUnclaimed(candidate))
        Take(candidate);
    }
  }

  bool IsWorthSplitting(const Candidate& candidate, bool any) const {
    const Axis& axis = graph_.axes[candidate.axis];
    // An optimizer's update stays whole, like the weights that it writes.
    if (axis.replicated || (axis.state && candidate.dots == 0)) return false;
    if (any) return candidate.heavy > 0 || heaviest_ == 0;
    return candidate.heavy > kNegligible * heaviest_;
  }

  bool IsMostlyUnclaimed(const Candidate& candidate) const {
    double balance = 0;
    for (unsigned n : candidate.nodes) {
      const OpAxes& node = graph_.nodes[n];
      if (candidate.heavy > 0 && !node.heavy()) continue;
      balance += claimed_[n] ? -WorkOf(node) : WorkOf(node);
    }
    return balance > 0;
  }

  void Take(const Candidate& candidate) {
    taken_.insert(candidate.axis);
    heaviest_ = std::max(heaviest_, candidate.heavy);
    for (unsigned n : candidate.nodes) claimed_.set(n);
  }

  const AxisGraph& graph_;
  llvm::BitVector claimed_;
  double heaviest_ = 0;
  llvm::SetVector<int64_t, std::vector<int64_t>> taken_;
};

}  // namespace

std::vector<int64_t> SelectAxes(const AxisGraph& graph, AxisCriteria criteria) {
  return Selector(graph).Run(criteria);
}

}  // namespace tarry::sharding
