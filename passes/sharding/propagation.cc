#include "passes/sharding/propagation.h"

#include <optional>
#include <utility>

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::sharding {
namespace {

// One index of an op, cut into `pieces`. The default is no split.
struct Split {
  int64_t index = IterationSpace::kOpaque;
  int64_t pieces = 1;

  bool whole() const { return index == IterationSpace::kOpaque; }

  // For a tensor whose dimensions have `indices`.
  Placement Of(mlir::Value value, llvm::ArrayRef<int64_t> indices) const {
    const int64_t dim = llvm::find(indices, index) - indices.begin();
    if (whole() || dim == std::ssize(indices)) return {};
    return {.dim = dim, .unit = ShapeOf(value)[dim] / pieces};
  }
};

// What the users of a value want of it.
struct Demand {
  std::optional<Placement> first;
  bool unanimous = true;
  bool any_whole = false;
};

// A forward sweep splits the ops on the selected axes. A backward sweep then
// moves what can be made anywhere to where it is wanted.
class Propagator {
 public:
  Propagator(const AxisGraph& graph, llvm::ArrayRef<int64_t> selected)
      : graph_(graph), plan_(graph.function, graph.device_count) {
    for (auto [rank, axis] : llvm::enumerate(selected)) ranks_[axis] = rank;
  }

  Plan Run(const ShardingOptions& options) && {
    mlir::Block& body = plan_.body();
    for (mlir::BlockArgument argument : body.getArguments()) {
      const Placement arrival = ArrivalOf(argument).value_or(Placement{});
      plan_.yielded[argument] = {.placement = arrival};
      if (!arrival.whole()) anchored_.insert(argument);
    }
    for (const Node& node : graph_.nodes) Forward(node);

    const llvm::MutableArrayRef<mlir::OpOperand> results =
        body.getTerminator()->getOpOperands();
    for (mlir::OpOperand& result : results) FollowDonor(result);
    for (mlir::OpOperand& result : results) {
      if (options.whole_results && !hinted_.contains(result.get())) {
        plan_.wanted.insert({&result, {}});
      }
    }
    for (const Node& node : llvm::reverse(graph_.nodes)) Backward(node);
    for (mlir::BlockArgument argument : body.getArguments()) {
      if (!options.whole_uploads) Upload(argument);
    }
    for (mlir::OpOperand& result : results) {
      plan_.wanted.insert({&result, {.placement = PlacementOf(result.get())}});
    }
    return std::move(plan_);
  }

 private:
  Placement PlacementOf(mlir::Value value) const {
    return plan_.yielded.lookup(value).placement;
  }

  void Apply(const Node& node, Split split) {
    const bool reduced = !split.whole() && node.space.IsReduced(split.index);
    const mlir::Value result = node.op->getResult(0);
    const Distribution distribution = {
        .placement = split.Of(result, node.space.result),
        .partial = reduced ? node.space.combiner : std::nullopt};
    plan_.yielded[result] = distribution;
    for (auto [use, indices] :
         llvm::zip(node.op->getOpOperands(), node.space.operands)) {
      plan_.wanted[&use] = {.placement = split.Of(use.get(), indices)};
    }
    // All devices scatter into their own copy, but the input must count once.
    if (reduced && llvm::isa<ScatterOp>(node.op)) {
      plan_.wanted[&node.op->getOpOperand(0)] = distribution;
    }
  }

  // The bytes of the operands that lie otherwise than `split` needs them.
  int64_t BytesToMove(const Node& node, Split split) const {
    int64_t bytes = 0;
    for (auto [operand, indices] :
         llvm::zip(node.op->getOperands(), node.space.operands)) {
      const Placement from = PlacementOf(operand);
      if (!from.whole() &&
          !plan_.Coincide(operand, from, split.Of(operand, indices))) {
        bytes += BytesOf(operand);
      }
    }
    return bytes;
  }

  Split Choose(const Node& node) const {
    Split best;
    std::pair<int64_t, size_t> best_price;
    for (int64_t index : llvm::seq(std::ssize(node.axes))) {
      const auto rank = ranks_.find(node.axes[index]);
      if (rank == ranks_.end()) continue;
      const Split split = {index, graph_.axes[rank->first].pieces};
      if (node.space.extents[index] % split.pieces != 0) continue;
      const std::pair price(BytesToMove(node, split), rank->second);
      if (best.whole() || price < best_price) {
        best = split;
        best_price = price;
      }
    }
    return best;
  }

  void Forward(const Node& node) {
    const Split split = Choose(node);
    Apply(node, split);
    const mlir::Value result = node.op->getResult(0);
    const bool is_hint = llvm::isa<PlaceOp>(node.op);
    if (split.whole()) {
      if (is_hint) hinted_.insert(result);
      return;
    }
    if (graph_.axes[node.axes[split.index]].hinted &&
        !PlacementOf(result).whole()) {
      hinted_.insert(result);
    }
    const auto is_anchored = [&](mlir::Value operand) {
      return anchored_.contains(operand) && !PlacementOf(operand).whole();
    };
    if (is_hint || node.heavy() ||
        llvm::any_of(node.op->getOperands(), is_anchored)) {
      anchored_.insert(result);
    }
  }

  // A tensor that is updated in place stays where it is, unless a hint moves
  // it. So the next step finds the same placements, and the same executable.
  void FollowDonor(mlir::OpOperand& result) {
    const mlir::BlockArgument donor =
        DonorOf(plan_.function, result.getOperandNumber());
    if (!donor) return;
    if (hinted_.contains(result.get()) &&
        !plan_.Coincide(donor, PlacementOf(donor), PlacementOf(result.get()))) {
      return;
    }
    plan_.wanted[&result] = {.placement = PlacementOf(donor)};
    followed_.insert(donor);
  }

  Demand DemandOn(mlir::Value value) const {
    Demand demand;
    for (mlir::OpOperand& use : value.getUses()) {
      const auto wanted = plan_.wanted.find(&use);
      if (wanted == plan_.wanted.end()) continue;
      const Placement placement = wanted->second.placement;
      if (!demand.first) demand.first = placement;
      demand.unanimous &= plan_.Coincide(value, *demand.first, placement);
      demand.any_whole |= placement.whole();
    }
    return demand;
  }

  // The split under which `node` yields `placement`, or else none.
  static Split Yielding(const Node& node, Placement placement) {
    if (placement.whole()) return {};
    const int64_t size = ShapeOf(node.op->getResult(0))[placement.dim];
    const Split split = {node.space.result[placement.dim],
                         size / placement.unit};
    if (split.whole() || node.space.extents[split.index] % split.pieces != 0) {
      return {};
    }
    return split;
  }

  void Backward(const Node& node) {
    const mlir::Value result = node.op->getResult(0);
    const Demand demand = DemandOn(result);
    if (!demand.first || llvm::isa<PlaceOp>(node.op)) return;
    const bool anchored =
        anchored_.contains(result) && !graph_.implicit.contains(result);
    // It is cheaper to gather a view's input: other views may share that, and a
    // broadcast's is smaller.
    const bool is_view = llvm::isa<ReindexOp, ReshapeOp>(node.op);
    if (demand.unanimous) {
      if (!anchored || is_view) Apply(node, Yielding(node, *demand.first));
    } else if ((!anchored && demand.any_whole) ||
               (is_view && CountOf(result) > CountOf(node.op->getOperand(0)))) {
      Apply(node, Split{});
    }
  }

  void Upload(mlir::BlockArgument argument) {
    if (ArrivalOf(argument) || followed_.contains(argument)) return;
    const Demand demand = DemandOn(argument);
    if (demand.first && demand.unanimous) {
      plan_.yielded[argument] = {.placement = *demand.first};
    }
  }

  const AxisGraph& graph_;
  Plan plan_;
  llvm::DenseMap<int64_t, size_t> ranks_;  // Of the selected axes.
  // Values that could be whole only with communication or repeated heavy work.
  llvm::DenseSet<mlir::Value> anchored_;
  llvm::DenseSet<mlir::Value> hinted_;
  llvm::DenseSet<mlir::Value> followed_;  // Donors.
};

}  // namespace

Plan Propagate(const AxisGraph& graph, llvm::ArrayRef<int64_t> selected,
               const ShardingOptions& options) {
  return Propagator(graph, selected).Run(options);
}

}  // namespace tarry::sharding
