#include "passes/sharding/selection.h"

#include <tuple>

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/cost.h"
#include "support/math.h"

namespace tarry::sharding {
namespace {

// The batch and a layer's width often run through the same dots. These weights
// favour the batch, which is outermost and does not run through parameters.
constexpr double kInnerIndexWeight = 0.5;
constexpr double kStateWeight = 0.6;

// An axis with under this fraction of the best axis's work is not split.
constexpr double kNegligible = 1.0 / 16;

struct Candidate {
  int64_t axis = 0;
  std::vector<unsigned> nodes;
  // The time that a split would save in heavy ops and in the others, weighted.
  double heavy = 0, light = 0;
  bool has_dot = false;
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
      candidate.has_dot |= llvm::isa<CallLike>(node.op);
      (node.heavy() ? candidate.heavy : candidate.light) +=
          index == 0 ? work : work * kInnerIndexWeight;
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
    if (!criteria.heavy) return std::move(selected_);
    for (const Candidate& candidate : candidates) {
      if (!asked_for(candidate) && IsWorthSplitting(candidate, criteria.any) &&
          IsMostlyUnclaimed(candidate)) {
        Take(candidate);
      }
    }
    return std::move(selected_);
  }

 private:
  bool IsWorthSplitting(const Candidate& candidate, bool any) const {
    const Axis& axis = graph_.axes[candidate.axis];
    // An optimizer's update stays whole, like the weights that it writes.
    if (axis.replicated || (axis.state && !candidate.has_dot)) return false;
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
    selected_.push_back(candidate.axis);
    heaviest_ = std::max(heaviest_, candidate.heavy);
    for (unsigned n : candidate.nodes) claimed_.set(n);
  }

  const AxisGraph& graph_;
  llvm::BitVector claimed_;
  double heaviest_ = 0;
  std::vector<int64_t> selected_;
};

}  // namespace

std::vector<int64_t> SelectAxes(const AxisGraph& graph, AxisCriteria criteria) {
  return Selector(graph).Run(criteria);
}

}  // namespace tarry::sharding
