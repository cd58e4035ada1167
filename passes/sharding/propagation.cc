#include "passes/sharding/propagation.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/graph.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/sharding/pricing.h"

namespace tarry::sharding {
namespace {

// What the users of a value want of it.
struct Demand {
  std::optional<Sharding> first;
  bool unanimous = true;
  bool any_whole = false;
};

// A forward sweep splits the ops at their homes, or on the selected axes. A
// backward sweep then gives each value that is cheap in any sharding the one
// that its users want.
class Propagator {
 public:
  Propagator(const AxisGraph& graph, const Strategy& strategy,
             const PassOptions& options)
      : graph_(graph),
        options_(options),
        plan_(graph.function, graph.mesh),
        homes_(strategy.state ? FindHomes(graph, strategy.axes, *strategy.state)
                              : Homes()),
        pricer_{plan_, homes_, options.device.speeds,
                strategy.most_gathered_bytes} {
    for (auto [rank, axis] : llvm::enumerate(strategy.axes))
      ranks_[axis] = rank;
  }

  Plan Run() && {
    mlir::Block& body = plan_.body();
    for (mlir::BlockArgument argument : body.getArguments()) Place(argument);
    for (const OpAxes& node : graph_.nodes) Forward(node);

    const llvm::MutableArrayRef<mlir::OpOperand> results =
        body.getTerminator()->getOpOperands();
    for (mlir::OpOperand& result : results) {
      if (const auto required =
              RequiredShardingOf(plan_.function, result.getOperandNumber()))
        plan_.wanted[&result] = {*required};
      FollowDonor(result);
      if (const auto home = HomeOf(result.get()))
        plan_.wanted.insert({&result, {*home}});
      if (options_.replicate_results && !hinted_.contains(result.get())) {
        plan_.wanted.insert({&result, {}});
      }
    }
    for (const OpAxes& node : llvm::reverse(graph_.nodes)) Backward(node);
    for (mlir::BlockArgument argument : body.getArguments()) {
      // A split upload would make the plans of later graphs depend on this one.
      if (!options_.deterministic) Upload(argument);
    }
    for (mlir::OpOperand& result : results) {
      plan_.wanted.insert({&result, {.sharding = ShardingOf(result.get())}});
    }
    return std::move(plan_);
  }

 private:
  Sharding ShardingOf(mlir::Value value) const {
    return plan_.yielded.lookup(value).sharding;
  }

  std::optional<Sharding> HomeOf(mlir::Value value) const {
    const auto home = homes_.of_value.find(value);
    if (home == homes_.of_value.end()) return std::nullopt;
    return home->second.sharding;
  }

  void Place(mlir::BlockArgument argument) {
    Sharding sharding = ArrivalOf(argument).value_or(Sharding{});
    const Sharding home = HomeOf(argument).value_or(sharding);
    // A tensor that is split already can only be split further.
    if (IsPlaceable(argument) &&
        (sharding.replicated() ||
         home == Sharding::Along(plan_.mesh, sharding.innermost())))
      sharding = home;
    plan_.yielded[argument] = {.sharding = sharding};
    if (!sharding.replicated()) anchored_.insert(argument);
  }

  void Apply(mlir::Operation* op, const IterationSpace& space,
             const OpSplit& split) {
    for (mlir::OpResult result : op->getResults())
      plan_.yielded[result] = split.YieldOf(result, space, plan_.mesh);
    for (auto [use, indices] : llvm::zip(op->getOpOperands(), space.operands))
      plan_.wanted[&use] = {split.ShardingOf(use.get(), indices, plan_.mesh)};
    // If all devices scatter into their own copy, the input must count once.
    if (auto scatter = llvm::dyn_cast<ScatterOp>(op))
      plan_.wanted[&op->getOpOperand(0)] = plan_.yielded.lookup(scatter);
  }

  // The bytes of the operands that `split` would have to reshard.
  int64_t BytesToMove(const OpAxes& node, IndexSplit split) const {
    int64_t bytes = 0;
    for (auto [operand, indices] :
         llvm::zip(node.op->getOperands(), node.space.operands)) {
      const Sharding from = ShardingOf(operand);
      if (!from.replicated() &&
          !plan_.Coincide(
              operand, from,
              OpSplit::Along(split).ShardingOf(operand, indices, plan_.mesh))) {
        bytes += BytesOf(operand);
      }
    }
    return bytes;
  }

  // The ways to split `node` along selected axes.
  llvm::SmallVector<IndexSplit> SelectedSplits(const OpAxes& node) const {
    llvm::SmallVector<IndexSplit> splits;
    for (int64_t index : llvm::seq(std::ssize(node.axes))) {
      if (!ranks_.contains(node.axes[index])) continue;
      const int64_t pieces = graph_.axes[node.axes[index]].pieces;
      if (node.space.extents[index] % pieces == 0)
        splits.push_back({index, pieces});
    }
    return splits;
  }

  IndexSplit Choose(const OpAxes& node) const {
    const llvm::SmallVector<IndexSplit> splits = SelectedSplits(node);
    if (splits.empty()) return {};
    return std::ranges::min(splits, {}, [&](IndexSplit split) {
      return std::pair(BytesToMove(node, split),
                       ranks_.at(node.axes[split.index]));
    });
  }

  // Splits an op that is in a family of state or touches one, if it is.
  bool FollowState(const OpAxes& node) {
    const auto has_home = [&](mlir::Value x) { return HomeOf(x).has_value(); };
    IterationSpace space = node.space;
    OpSplit split;
    if (const auto own = homes_.of_op.find(node.op);
        own != homes_.of_op.end()) {
      split = own->second;
    } else if (JoinsFamilies(node.op) &&
               (llvm::any_of(node.op->getOperands(), has_home) ||
                llvm::any_of(node.op->getResults(), has_home))) {
      SplitTable(node.op, space);
      split = pricer_.Cheapest(node.op, space, SelectedSplits(node),
                               OpSplit::Along(Choose(node)));
    } else {
      return false;
    }
    Apply(node.op, space, split);
    if (!split.whole()) anchored_.insert_range(node.op->getResults());
    if (llvm::any_of(node.op->getOperands(),
                     [&](mlir::Value x) { return hinted_.contains(x); }) &&
        !ShardingOf(node.op->getResult(0)).replicated())
      hinted_.insert_range(node.op->getResults());
    return true;
  }

  void Forward(const OpAxes& node) {
    if (!homes_.of_value.empty() && FollowState(node)) return;
    const IndexSplit split = Choose(node);
    Apply(node.op, node.space, OpSplit::Along(split));
    const mlir::Value result = node.op->getResult(0);
    const bool is_hint = llvm::isa<PlaceOp>(node.op);
    if (!split) {
      if (is_hint) hinted_.insert(result);
      return;
    }
    if (graph_.axes[node.axes[split.index]].hinted &&
        !ShardingOf(result).replicated()) {
      hinted_.insert_range(node.op->getResults());
    }
    const auto is_anchored = [&](mlir::Value operand) {
      return anchored_.contains(operand) && !ShardingOf(operand).replicated();
    };
    if (is_hint || node.heavy() ||
        llvm::any_of(node.op->getOperands(), is_anchored)) {
      anchored_.insert_range(node.op->getResults());
    }
  }

  // A tensor that is updated in place stays where it is, unless a hint moves
  // it. So the next step finds the same shardings, and the same executable.
  void FollowDonor(mlir::OpOperand& result) {
    const mlir::BlockArgument donor =
        DonorArgumentOf(plan_.function, result.getOperandNumber());
    if (!donor) return;
    if (hinted_.contains(result.get()) &&
        !plan_.Coincide(donor, ShardingOf(donor), ShardingOf(result.get()))) {
      return;
    }
    plan_.wanted[&result] = {.sharding = ShardingOf(donor)};
    followed_.insert(donor);
  }

  Demand DemandOn(mlir::Value value) const {
    Demand demand;
    for (mlir::OpOperand& use : value.getUses()) {
      const auto wanted = plan_.wanted.find(&use);
      if (wanted == plan_.wanted.end()) continue;
      const Sharding sharding = wanted->second.sharding;
      if (!demand.first) demand.first = sharding;
      demand.unanimous &= plan_.Coincide(value, *demand.first, sharding);
      demand.any_whole |= sharding.replicated();
    }
    return demand;
  }

  // The split under which `node` yields `sharding`, or else none.
  OpSplit Yielding(const OpAxes& node, Sharding sharding) const {
    const OpSplit split = OpSplit::Giving(sharding, node.op->getResult(0),
                                          node.space.results[0], node.space)
                              .value_or(OpSplit());
    // Two devices that repeat a library's or a scatter's work may disagree.
    return JoinsFamilies(node.op) && !split.Spans(plan_.mesh) ? OpSplit()
                                                              : split;
  }

  void Backward(const OpAxes& node) {
    const mlir::Value result = node.op->getResult(0);
    const Demand demand = DemandOn(result);
    if (!demand.first || llvm::isa<PlaceOp, CallOp>(node.op)) return;
    const bool anchored =
        anchored_.contains(result) && !graph_.implicit.contains(result);
    // It is cheaper to gather a view's input: other views may share that, and a
    // broadcast's is smaller.
    const bool is_view = llvm::isa<ViewLike>(node.op);
    if (demand.unanimous) {
      if (!anchored || is_view)
        Apply(node.op, node.space, Yielding(node, *demand.first));
    } else if ((!anchored && demand.any_whole) ||
               (is_view && CountOf(result) > CountOf(node.op->getOperand(0)))) {
      Apply(node.op, node.space, OpSplit());
    }
  }

  void Upload(mlir::BlockArgument argument) {
    if (ArrivalOf(argument) || followed_.contains(argument) || HomeOf(argument))
      return;
    const Demand demand = DemandOn(argument);
    if (demand.first && demand.unanimous) {
      plan_.yielded[argument] = {.sharding = *demand.first};
    }
  }

  const AxisGraph& graph_;
  const PassOptions& options_;
  Plan plan_;
  const Homes homes_;
  const SplitPricer pricer_;
  llvm::DenseMap<int64_t, size_t> ranks_;  // Of the selected axes.
  // Values whose replication would need communication or repeated heavy work.
  llvm::DenseSet<mlir::Value> anchored_;
  llvm::DenseSet<mlir::Value> hinted_;
  llvm::DenseSet<mlir::Value> followed_;  // Donors.
};

}  // namespace

Plan Propagate(const AxisGraph& graph, const Strategy& strategy,
               const PassOptions& options) {
  return Propagator(graph, strategy, options).Run();
}

}  // namespace tarry::sharding
