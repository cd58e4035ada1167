#include "passes/sharding/propagation.h"

#include <optional>
#include <utility>

#include "ir/graph.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::sharding {
namespace {

// One index of an op, cut into `pieces`. The default is no split.
struct IndexSplit {
  int64_t index = IterationSpace::kOpaque;
  int64_t pieces = 1;

  bool whole() const { return index == IterationSpace::kOpaque; }
};

// What the users of a value want of it.
struct Demand {
  std::optional<Sharding> first;
  bool unanimous = true;
  bool any_whole = false;
};

// A forward sweep splits the ops on the selected axes. A backward sweep then
// gives each value that is cheap in any sharding the one that its users want.
class Propagator {
 public:
  Propagator(const AxisGraph& graph, llvm::ArrayRef<int64_t> selected)
      : graph_(graph), plan_(graph.function, graph.mesh) {
    for (auto [rank, axis] : llvm::enumerate(selected)) ranks_[axis] = rank;
  }

  Plan Run(const PassOptions& options) && {
    mlir::Block& body = plan_.body();
    for (mlir::BlockArgument argument : body.getArguments()) {
      const Sharding arrival = ArrivalOf(argument).value_or(Sharding{});
      plan_.yielded[argument] = {.sharding = arrival};
      if (!arrival.replicated()) anchored_.insert(argument);
    }
    for (const OpAxes& node : graph_.nodes) Forward(node);

    const llvm::MutableArrayRef<mlir::OpOperand> results =
        body.getTerminator()->getOpOperands();
    for (mlir::OpOperand& result : results) {
      FollowDonor(result);
      if (options.replicate_results && !hinted_.contains(result.get())) {
        plan_.wanted.insert({&result, {}});
      }
    }
    for (const OpAxes& node : llvm::reverse(graph_.nodes)) Backward(node);
    for (mlir::BlockArgument argument : body.getArguments()) {
      // A split upload would make the plans of later graphs depend on this one.
      if (!options.deterministic) Upload(argument);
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

  // The sharding that `split` gives a tensor whose dimensions have `indices`.
  Sharding ShardingUnder(IndexSplit split, mlir::Value value,
                         llvm::ArrayRef<int64_t> indices) const {
    const int64_t dim = PositionOf(split.index, indices);
    if (split.whole() || dim == std::ssize(indices)) return {};
    return Sharding::Along(plan_.mesh,
                           {dim, ShapeOf(value)[dim] / split.pieces});
  }

  void Apply(const OpAxes& node, IndexSplit split) {
    const bool reduced = !split.whole() && node.space.IsReduced(split.index);
    for (auto [result, indices] :
         llvm::zip(node.op->getResults(), node.space.results)) {
      plan_.yielded[result] = {
          .sharding = ShardingUnder(split, result, indices),
          .partial = reduced ? node.space.combiner : std::nullopt};
    }
    for (auto [use, indices] :
         llvm::zip(node.op->getOpOperands(), node.space.operands)) {
      plan_.wanted[&use] = {.sharding =
                                ShardingUnder(split, use.get(), indices)};
    }
    // All devices scatter into their own copy, but the input must count once.
    if (reduced && llvm::isa<ScatterOp>(node.op)) {
      plan_.wanted[&node.op->getOpOperand(0)] = {.partial =
                                                     node.space.combiner};
    }
  }

  // The bytes of the operands that `split` would have to reshard.
  int64_t BytesToMove(const OpAxes& node, IndexSplit split) const {
    int64_t bytes = 0;
    for (auto [operand, indices] :
         llvm::zip(node.op->getOperands(), node.space.operands)) {
      const Sharding from = ShardingOf(operand);
      if (!from.replicated() &&
          !plan_.Coincide(operand, from,
                          ShardingUnder(split, operand, indices))) {
        bytes += BytesOf(operand);
      }
    }
    return bytes;
  }

  IndexSplit Choose(const OpAxes& node) const {
    IndexSplit best;
    std::pair<int64_t, size_t> best_price;
    for (int64_t index : llvm::seq(std::ssize(node.axes))) {
      const auto rank = ranks_.find(node.axes[index]);
      if (rank == ranks_.end()) continue;
      const IndexSplit split = {index, graph_.axes[rank->first].pieces};
      if (node.space.extents[index] % split.pieces != 0) continue;
      const std::pair price(BytesToMove(node, split), rank->second);
      if (best.whole() || price < best_price) {
        best = split;
        best_price = price;
      }
    }
    return best;
  }

  void Forward(const OpAxes& node) {
    const IndexSplit split = Choose(node);
    Apply(node, split);
    const mlir::Value result = node.op->getResult(0);
    const bool is_hint = llvm::isa<PlaceOp>(node.op);
    if (split.whole()) {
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
  static IndexSplit Yielding(const OpAxes& node, Sharding sharding) {
    const auto [dim, unit] = sharding.innermost();
    if (dim == Split::kNone) return {};
    const IndexSplit split = {node.space.results[0][dim],
                              ShapeOf(node.op->getResult(0))[dim] / unit};
    if (split.whole() || node.space.extents[split.index] % split.pieces != 0) {
      return {};
    }
    return split;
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
      if (!anchored || is_view) Apply(node, Yielding(node, *demand.first));
    } else if ((!anchored && demand.any_whole) ||
               (is_view && CountOf(result) > CountOf(node.op->getOperand(0)))) {
      Apply(node, IndexSplit{});
    }
  }

  void Upload(mlir::BlockArgument argument) {
    if (ArrivalOf(argument) || followed_.contains(argument)) return;
    const Demand demand = DemandOn(argument);
    if (demand.first && demand.unanimous) {
      plan_.yielded[argument] = {.sharding = *demand.first};
    }
  }

  const AxisGraph& graph_;
  Plan plan_;
  llvm::DenseMap<int64_t, size_t> ranks_;  // Of the selected axes.
  // Values whose replication would need communication or repeated heavy work.
  llvm::DenseSet<mlir::Value> anchored_;
  llvm::DenseSet<mlir::Value> hinted_;
  llvm::DenseSet<mlir::Value> followed_;  // Donors.
};

}  // namespace

Plan Propagate(const AxisGraph& graph, llvm::ArrayRef<int64_t> selected,
               const PassOptions& options) {
  return Propagator(graph, selected).Run(options);
}

}  // namespace tarry::sharding
