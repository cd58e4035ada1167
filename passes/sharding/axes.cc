#include "passes/sharding/axes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/graph.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/recomputation.h"
#include "passes/sharding/plan.h"
#include "support/recompute.h"

namespace tarry::sharding {
namespace {

constexpr int64_t kOpaque = IterationSpace::kOpaque;
constexpr int64_t kNoAxis = OpAxes::kNoAxis;

// Where as many elements precede a dimension on both sides of a reshape, equal
// fractions of the two hold the same elements.
IterationSpace ReshapeSpace(ReshapeOp op) {
  const llvm::ArrayRef<int64_t> from = ShapeOf(op.getInput()), to = ShapeOf(op);
  IterationSpace space = {.operands = {Shape(from.size(), kOpaque)},
                          .results = {Shape(to.size(), kOpaque)}};
  for (const ReshapeGroup& group : GroupsOf(op)) {
    const int64_t i = group.from.front(), j = group.to.front();
    space.operands[0][i] = space.results[0][j] = std::ssize(space.extents);
    space.extents.push_back(std::gcd(from[i], to[j]));
  }
  return space;
}

bool CanSplit(mlir::Operation* op, const IterationSpace& space, int64_t index) {
  if (space.extents[index] < 2 || CountOf(op->getResult(0)) == 0) return false;
  if (auto place = llvm::dyn_cast<PlaceOp>(op)) return index == place.getDim();
  if (space.IsReduced(index) && space.combiner == Combiner::kReplace) {
    return false;
  }
  const auto is_diagonal = [&](const Shape& indices) {
    return llvm::count(indices, index) > 1;
  };
  return llvm::none_of(space.results, is_diagonal) &&
         llvm::none_of(space.operands, is_diagonal);
}

IterationSpace SplittableSpace(mlir::Operation* op) {
  auto reshape = llvm::dyn_cast<ReshapeOp>(op);
  IterationSpace space = reshape ? ReshapeSpace(reshape) : IterationSpaceOf(op);
  if (auto gather = llvm::dyn_cast<GatherOp>(op);
      gather && IsExpansion(CountOf(gather.getInput()), CountOf(gather)))
    SplitTable(op, space);
  Shape renumbered, extents;
  for (auto [index, extent] : llvm::enumerate(space.extents)) {
    const bool keep = CanSplit(op, space, static_cast<int64_t>(index));
    renumbered.push_back(keep ? std::ssize(extents) : kOpaque);
    if (keep) extents.push_back(extent);
  }
  const auto renumber = [&](Shape& indices) {
    for (int64_t& index : indices) {
      if (index != kOpaque) index = renumbered[index];
    }
  };
  llvm::for_each(space.operands, renumber);
  llvm::for_each(space.results, renumber);
  space.extents = std::move(extents);
  return space;
}

// Gives every dimension an axis, and merges them as a union-find.
class AxisFinder {
 public:
  AxisFinder(mlir::func::FuncOp function, DeviceMesh mesh,
             int64_t storable_bytes)
      : graph_{.function = function, .mesh = mesh},
        implicit_(
            ImplicitValues::ByAnyMeans(function.front(), storable_bytes)) {}

  AxisGraph Run() && {
    mlir::Block& body = graph_.function.front();
    for (mlir::Value argument : body.getArguments()) {
      Shape& axes = axes_of_[argument];
      for (int64_t size : ShapeOf(argument)) axes.push_back(NewAxis(size));
    }
    for (mlir::Operation& op : body.without_terminator()) Add(&op);
    for (auto [from, to] : regroupings_) MergeIfEven(from, to);

    for (OpAxes& node : graph_.nodes) {
      for (int64_t& axis : node.axes) axis = Find(axis);
      if (auto place = llvm::dyn_cast<PlaceOp>(node.op)) MarkHint(place);
    }
    for (auto argument : body.getArguments()) MarkArrival(argument);
    for (mlir::OpOperand& result : body.getTerminator()->getOpOperands()) {
      MarkState(result);
    }
    for (Shape& axes : llvm::make_second_range(axes_of_)) {
      for (int64_t& axis : axes) axis = Find(axis);
    }
    graph_.axes_of = std::move(axes_of_);
    return std::move(graph_);
  }

 private:
  int64_t NewAxis(int64_t size) {
    graph_.axes.push_back({.pieces = size});
    return parents_.emplace_back(std::ssize(parents_));
  }

  int64_t Find(int64_t axis) {
    while (axis != kNoAxis && parents_[axis] != axis) {
      axis = parents_[axis] = parents_[parents_[axis]];
    }
    return axis;
  }

  int64_t Merge(int64_t a, int64_t b) {
    if (a == kNoAxis || b == kNoAxis) return std::max(a, b);
    const auto [root, child] = std::minmax({Find(a), Find(b)});
    parents_[child] = root;
    int64_t& pieces = graph_.axes[root].pieces;
    pieces = std::gcd(pieces, graph_.axes[child].pieces);
    return root;
  }

  // Merges axes across a reshape, unless that leaves too few pieces to split.
  void MergeIfEven(int64_t a, int64_t b) {
    const int64_t x = graph_.axes[Find(a)].pieces;
    const int64_t y = graph_.axes[Find(b)].pieces;
    if (std::gcd(x, y) >= std::min({x, y, graph_.mesh.size()})) Merge(a, b);
  }

  // Whether `value` is a stored map that is far larger than its sources. One
  // made only from scalars, such as random numbers, does not count: it usually
  // initialises a weight, which should not be split.
  bool IsStoredExpansion(mlir::Value value) const {
    return implicit_.DecisionFor(value) == ImplicitValues::Decision::kNeeded &&
           llvm::isa<MapOp>(value.getDefiningOp()) &&
           llvm::any_of(implicit_.FormulaOf(value).sources,
                        [](mlir::Value source) { return CountOf(source) > 1; });
  }

  void Add(mlir::Operation* op) {
    const mlir::Value value = op->getResult(0);
    OpAxes node = {.op = op,
                   .space = SplittableSpace(op),
                   .expands = IsStoredExpansion(value)};
    if (implicit_.Contains(value)) graph_.implicit.insert(value);
    node.axes.assign(node.space.extents.size(), kNoAxis);
    for (auto [operand, indices] :
         llvm::zip(op->getOperands(), node.space.operands)) {
      for (auto [axis, index] : llvm::zip(axes_of_[operand], indices)) {
        if (index != kOpaque) node.axes[index] = Merge(node.axes[index], axis);
      }
    }
    if (node.heavy() || llvm::isa<PlaceOp>(op)) {
      for (auto [axis, extent] : llvm::zip(node.axes, node.space.extents)) {
        if (axis == kNoAxis) axis = NewAxis(extent);
      }
    }
    for (auto [result, indices] :
         llvm::zip(op->getResults(), node.space.results)) {
      Shape axes;
      for (auto [size, index] : llvm::zip(ShapeOf(result), indices)) {
        axes.push_back(index == kOpaque ? NewAxis(size)
                                        : ResultAxis(node, index, size));
      }
      axes_of_[result] = std::move(axes);
    }
    graph_.nodes.push_back(std::move(node));
  }

  // Whether an axis passes through a reshape that changes its size is decided
  // later, when the sizes on both sides are known.
  int64_t ResultAxis(const OpAxes& node, int64_t index, int64_t size) {
    const int64_t axis = node.axes[index];
    if (axis == kNoAxis || !llvm::isa<ReshapeOp>(node.op)) return axis;
    const int64_t dim = PositionOf(index, node.space.operands[0]);
    if (ShapeOf(node.op->getOperand(0))[dim] == size) return axis;
    return regroupings_.emplace_back(axis, NewAxis(size)).second;
  }

  Axis& AxisOf(mlir::Value value, int64_t dim) {
    return graph_.axes[Find(axes_of_[value][dim])];
  }

  void MarkHint(PlaceOp place) {
    if (place.getDim() != Split::kNone) {
      AxisOf(place, place.getDim()).hinted = true;
      return;
    }
    for (int64_t dim : llvm::seq(TypeOf(place).getRank())) {
      AxisOf(place, dim).replicated = true;
    }
  }

  void MarkArrival(mlir::BlockArgument argument) {
    const Split split = ArrivalOf(argument).value_or(Sharding{}).innermost();
    if (!split) return;
    Axis& axis = AxisOf(argument, split.dim);
    const int64_t pieces = ShapeOf(argument)[split.dim] / split.unit;
    if (!axis.arrives && pieces > 1 && axis.pieces % pieces == 0) {
      axis.pieces = pieces;
    }
    axis.arrives = true;
  }

  void MarkState(mlir::OpOperand& result) {
    const mlir::Value donor =
        DonorArgumentOf(graph_.function, result.getOperandNumber());
    if (!donor) return;
    for (int64_t dim : llvm::seq(TypeOf(donor).getRank())) {
      if (Find(axes_of_[donor][dim]) == Find(axes_of_[result.get()][dim])) {
        AxisOf(donor, dim).state = true;
      }
    }
  }

  AxisGraph graph_;
  const ImplicitValues implicit_;
  std::vector<int64_t> parents_;
  llvm::DenseMap<mlir::Value, Shape> axes_of_;
  std::vector<std::pair<int64_t, int64_t>> regroupings_;
};

}  // namespace

void SplitTable(mlir::Operation* op, IterationSpace& space) {
  auto gather = llvm::dyn_cast<GatherOp>(op);
  auto scatter = llvm::dyn_cast<ScatterOp>(op);
  if (!gather && !(scatter && scatter.getCombiner() == Combiner::kAdd)) return;
  if (CountOf(op->getOperand(0)) == 0 || CountOf(op->getResult(0)) == 0) return;
  space.combiner = Combiner::kAdd;
  for (auto [dim, source] :
       llvm::enumerate(gather ? gather.getDims() : scatter.getDims())) {
    const int64_t size = ShapeOf(op->getOperand(0))[dim];
    if (source != -1 || space.operands[0][dim] != kOpaque || size < 2) continue;
    space.operands[0][dim] = std::ssize(space.extents);
    if (scatter) space.results[0][dim] = std::ssize(space.extents);
    space.extents.push_back(size);
  }
}

AxisGraph FindAxes(mlir::func::FuncOp function, DeviceMesh mesh,
                   int64_t storable_bytes) {
  return AxisFinder(function, mesh, storable_bytes).Run();
}

}  // namespace tarry::sharding
