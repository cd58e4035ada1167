#include "passes/sharding/state.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "ir/graph.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::sharding {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

// A weight in training is in three contractions: it is applied, it is applied
// to the gradient, and its own gradient is computed.
constexpr double kContractionsOfOneApplication = 3;

bool IsBroadcast(Operation* op) {
  return llvm::isa<ReindexOp>(op) &&
         CountOf(op->getResult(0)) > CountOf(op->getOperand(0));
}

// The tensors and ops that one home reaches.
struct Family {
  llvm::MapVector<Value, Sharding> members;
  llvm::DenseMap<Operation*, OpSplit> ops;
  int64_t contractions = 0;
};

class HomeFinder {
 public:
  HomeFinder(const AxisGraph& graph, llvm::ArrayRef<int64_t> selected,
             StateCriteria criteria)
      : graph_(graph), selected_(selected), criteria_(criteria) {
    for (const OpAxes& node : graph.nodes) {
      nodes_[node.op] = &node;
      const auto is_constant = [&](Value x) { return constants_.contains(x); };
      if (llvm::all_of(node.op->getOperands(), is_constant))
        constants_.insert_range(node.op->getResults());
    }
  }

  Homes Run() && {
    mlir::func::FuncOp function = graph_.function;
    const llvm::MutableArrayRef<mlir::OpOperand> results =
        function.front().getTerminator()->getOpOperands();
    for (mlir::OpOperand& result : results) {
      if (Value donor = DonorArgumentOf(function, result.getOperandNumber()))
        donors_.insert(donor);
    }
    for (mlir::BlockArgument argument : function.getArguments())
      KeepArrival(argument);
    for (mlir::OpOperand& result : results) KeepDestination(result);
    if (criteria_.scope == StateCriteria::kArrivals) return std::move(homes_);
    const bool takes_all = criteria_.scope == StateCriteria::kAll;
    for (mlir::BlockArgument argument : function.getArguments()) {
      if (IsPlaceable(argument) && (takes_all || donors_.contains(argument)))
        ChooseHome(argument);
    }
    for (mlir::OpOperand& result : results) {
      KeepDestination(result);
      if (takes_all && !DestinationOf(result)) ChooseHome(result.get());
    }
    if (criteria_.keeps_axes) {
      for (const OpAxes& node : graph_.nodes) KeepAxis(node);
    }
    return std::move(homes_);
  }

 private:
  void KeepArrival(mlir::BlockArgument argument) {
    const Sharding arrival = ArrivalOf(argument).value_or(Sharding());
    if (arrival.replicated()) return;
    // What is split within each host may have to be split among them too.
    const Sharding widest =
        Sharding::Along(graph_.mesh, arrival.innermost(), criteria_.mesh_axes);
    const bool widens = criteria_.scope == StateCriteria::kAll &&
                        criteria_.mesh_axes.all() && IsPlaceable(argument);
    const Sharding home = widens ? widest : arrival;
    by_axes_.emplace(graph_.axes_of.at(argument), home);
    if (!homes_.of_value.contains(argument)) Settle(Explore(argument, home));
  }

  // The sharding that a result must have, or that its donor has.
  std::optional<Sharding> DestinationOf(mlir::OpOperand& result) const {
    const unsigned number = result.getOperandNumber();
    const Value donor = DonorArgumentOf(graph_.function, number);
    return donor ? homes_.of_value.lookup(donor).sharding
                 : RequiredShardingOf(graph_.function, number);
  }

  void KeepDestination(mlir::OpOperand& result) {
    const Sharding home = DestinationOf(result).value_or(Sharding());
    if (!home.replicated() && !homes_.of_value.contains(result.get()))
      Settle(Explore(result.get(), home));
  }

  void KeepAxis(const OpAxes& node) {
    if (!JoinsFamilies(node.op)) return;
    for (const int64_t axis : selected_) {
      const int64_t index = PositionOf(axis, node.axes);
      const int64_t pieces = graph_.axes[axis].pieces;
      if (index < std::ssize(node.axes) &&
          node.space.extents[index] % pieces == 0) {
        homes_.of_op.insert({node.op, OpSplit::Along({index, pieces})});
        return;
      }
    }
  }

  void ChooseHome(Value tensor) {
    if (BytesOf(tensor) < criteria_.least_bytes || CountOf(tensor) < 2 ||
        homes_.of_value.contains(tensor) || refused_.contains(tensor))
      return;
    const Sharding home = BestShardingOf(tensor);
    if (home.replicated()) return;
    const Family family = Explore(tensor, home);
    const auto members = llvm::make_first_range(family.members);
    if (llvm::any_of(members, [&](Value x) { return StaysWhole(x); })) {
      refused_.insert_range(members);
      return;
    }
    by_axes_.emplace(graph_.axes_of.at(tensor), home);
    Settle(family);
  }

  // Updating such a tensor in parts would need a gather after the update.
  bool StaysWhole(Value tensor) const {
    if (auto place = tensor.getDefiningOp<PlaceOp>())
      return place.getDim() == Split::kNone;
    return donors_.contains(tensor) &&
           !IsPlaceable(llvm::cast<mlir::BlockArgument>(tensor));
  }

  Sharding BestShardingOf(Value tensor) const {
    const Shape& axes = graph_.axes_of.at(tensor);
    // A gradient lies like its weight, even if this graph does not update that.
    const auto twin = by_axes_.find(axes);
    const llvm::ArrayRef<int64_t> shape = ShapeOf(tensor);
    const DeviceMesh& mesh = graph_.mesh;
    const Sharding over_all = Sharding::Along(mesh, {0});
    const bool may_span_all =
        Sharding::Along(mesh, {0}, criteria_.mesh_axes) == over_all;
    if (twin != by_axes_.end() && Fits(twin->second, shape) &&
        !llvm::is_contained(axes, OpAxes::kNoAxis))
      return twin->second;
    for (const int64_t axis : selected_) {
      const int64_t dim = PositionOf(axis, axes);
      if (dim == std::ssize(axes)) continue;
      const int64_t pieces = graph_.axes[axis].pieces;
      if (may_span_all && (criteria_.keeps_axes || graph_.axes[axis].hinted ||
                           DividesEvenly(pieces, mesh.size())))
        return Sharding::Along(mesh, {dim, shape[dim] / pieces});
    }
    const auto parts = std::ssize(mesh.Group(0, criteria_.mesh_axes));
    const auto* size = llvm::find_if(
        shape, [&](int64_t size) { return DividesEvenly(size, parts); });
    if (size == shape.end()) size = llvm::max_element(shape);
    return Sharding::Along(mesh, {size - shape.begin()}, criteria_.mesh_axes);
  }

  static bool Fits(const Sharding& sharding, llvm::ArrayRef<int64_t> shape) {
    return llvm::all_of(sharding.splits, [&](Split split) {
      return !split || shape[split.dim] % split.unit == 0;
    });
  }

  Family Explore(Value first, const Sharding& home) const {
    Family family;
    family.members.insert({first, home});
    for (size_t next = 0; next < family.members.size(); ++next) {
      const auto [member, sharding] = family.members.begin()[next];
      // Any device can make any part of these, for any number of families.
      Operation* producer = member.getDefiningOp();
      if (constants_.contains(member) || (producer && IsBroadcast(producer)))
        continue;
      if (producer) EnterProducer(llvm::cast<mlir::OpResult>(member), family);
      for (mlir::OpOperand& use : member.getUses()) EnterUser(use, family);
    }
    return family;
  }

  void EnterProducer(mlir::OpResult member, Family& family) const {
    Operation* op = member.getOwner();
    if (JoinsFamilies(op)) {
      ++family.contractions;
      if (llvm::isa<ScatterOp>(op))
        Admit(op->getOperand(0), family.members.lookup(member), family);
    } else if (!llvm::isa<ReduceOp, PlaceOp>(op)) {
      const OpAxes& node = *nodes_.at(op);
      Enter(node, member, node.space.results[0], family);
    }
  }

  void EnterUser(mlir::OpOperand& use, Family& family) const {
    Operation* op = use.getOwner();
    if (JoinsFamilies(op)) {
      ++family.contractions;
    } else if (!llvm::isa<PlaceOp, mlir::func::ReturnOp>(op) &&
               !IsBroadcast(op)) {
      const OpAxes& node = *nodes_.at(op);
      Enter(node, use.get(), node.space.operands[use.getOperandNumber()],
            family);
    }
  }

  // Splits the op like `member`, and admits its other tensors.
  void Enter(const OpAxes& node, Value member, llvm::ArrayRef<int64_t> indices,
             Family& family) const {
    if (family.ops.contains(node.op) || homes_.of_op.contains(node.op)) return;
    const std::optional<OpSplit> split = OpSplit::Giving(
        family.members.lookup(member), member, indices, node.space);
    if (!split) return;
    family.ops[node.op] = *split;
    if (llvm::isa<ReduceOp>(node.op)) return;
    const auto admit = [&](mlir::ValueRange tensors,
                           llvm::ArrayRef<Shape> their_indices) {
      for (auto [tensor, own] : llvm::zip(tensors, their_indices))
        Admit(tensor, split->ShardingOf(tensor, own, graph_.mesh), family);
    };
    admit(node.op->getOperands(), node.space.operands);
    admit(node.op->getResults(), node.space.results);
  }

  void Admit(Value tensor, const Sharding& sharding, Family& family) const {
    if (!sharding.replicated() && !homes_.of_value.contains(tensor))
      family.members.insert({tensor, sharding});
  }

  void Settle(const Family& family) {
    for (const auto& [member, sharding] : family.members)
      homes_.of_value[member] = {sharding, homes_.contractions.size()};
    homes_.of_op.insert_range(family.ops);
    homes_.contractions.push_back(family.contractions);
  }

  const AxisGraph& graph_;
  const llvm::ArrayRef<int64_t> selected_;
  const StateCriteria criteria_;
  llvm::DenseMap<Operation*, const OpAxes*> nodes_;
  llvm::DenseSet<Value> constants_;  // They depend on no argument.
  llvm::DenseSet<Value> donors_, refused_;
  std::map<Shape, Sharding> by_axes_;  // The homes of tensors with these axes.
  Homes homes_;
};

}  // namespace

double Homes::ApplicationsOf(const Home& home) const {
  return std::max(1.0, static_cast<double>(contractions[home.family]) /
                           kContractionsOfOneApplication);
}

bool JoinsFamilies(Operation* op) {
  return llvm::isa<CallLike, GatherOp, ScatterOp>(op);
}

bool IsPlaceable(mlir::BlockArgument argument) {
  auto function =
      llvm::cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
  return !ArrivalOf(argument) ||
         function.getArgAttr(argument.getArgNumber(), kSplittableAttr);
}

Homes FindHomes(const AxisGraph& graph, llvm::ArrayRef<int64_t> selected,
                StateCriteria criteria) {
  return HomeFinder(graph, selected, criteria).Run();
}

}  // namespace tarry::sharding
