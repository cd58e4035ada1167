#include "passes/sharding/batch_major.h"

#include <utility>
#include <vector>

#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "passes/sharding/axes.h"
#include "passes/simplify/simplify.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

using Dimension = std::pair<Value, int64_t>;

// A reshape that joins two dimensions into the rows, or takes those apart.
struct Boundary {
  ReshapeOp reshape;
  bool flattens = false;
  int64_t outer = 0, inner = 0;  // The two dimensions.

  Value unflattened() { return flattens ? reshape.getInput() : reshape; }
  std::pair<int64_t, int64_t> sizes() {
    return {ShapeOf(unflattened())[outer], ShapeOf(unflattened())[inner]};
  }
};

// All the dimensions that ops tie to one flattened dimension.
class Rows {
 public:
  explicit Rows(Dimension first) {
    dimensions_.insert(first);
    for (size_t next = 0; next < dimensions_.size(); ++next)
      Visit(dimensions_[next]);
  }

  llvm::ArrayRef<Dimension> dimensions() const {
    return dimensions_.getArrayRef();
  }

  // None if the order of the rows matters.
  std::vector<Boundary> Boundaries() {
    const auto is_alike = [&](Boundary& boundary) {
      return boundary.sizes() == boundaries_.front().sizes();
    };
    if (is_ordered_ || !llvm::all_of(boundaries_, is_alike)) return {};
    return boundaries_;
  }

 private:
  void Visit(Dimension dimension) {
    const auto [value, dim] = dimension;
    Operation* producer = value.getDefiningOp();
    auto reindex = llvm::dyn_cast_or_null<ReindexOp>(producer);
    // All the rows of these are equal, so their other users are of no concern.
    if (ConstantOf(value) ||
        (reindex && !llvm::is_contained(reindex.getDims(), dim)))
      return;
    Cross(producer, dimension, /*use=*/nullptr);
    for (mlir::OpOperand& use : value.getUses())
      Cross(use.getOwner(), dimension, &use);
  }

  // Follows a dimension into `op` through `use`, or else through a result.
  void Cross(Operation* op, Dimension dimension, mlir::OpOperand* use) {
    const auto [value, dim] = dimension;
    if (!op || llvm::isa<mlir::func::ReturnOp, IotaOp, ScatterOp, PlaceOp,
                         CollectiveLike>(op)) {
      is_ordered_ = true;
      return;
    }
    const IterationSpace space = IterationSpaceOf(op);
    const int64_t index =
        use ? space.operands[use->getOperandNumber()][dim]
            : space.results[llvm::cast<mlir::OpResult>(value).getResultNumber()]
                           [dim];
    if (index == IterationSpace::kOpaque) {
      auto reshape = llvm::dyn_cast<ReshapeOp>(op);
      is_ordered_ |=
          !reshape || !AddBoundary(reshape, dim, /*flattens=*/use == nullptr);
      return;
    }
    const auto follow = [&](mlir::ValueRange tensors,
                            llvm::ArrayRef<Shape> indices) {
      for (auto [tensor, own] : llvm::zip(tensors, indices)) {
        for (const int64_t other : llvm::seq(std::ssize(own))) {
          if (own[other] == index) dimensions_.insert({tensor, other});
        }
      }
    };
    follow(op->getOperands(), space.operands);
    follow(op->getResults(), space.results);
  }

  bool AddBoundary(ReshapeOp reshape, int64_t dim, bool flattens) {
    for (const ReshapeGroup& group : GroupsOf(reshape)) {
      const auto& rows = flattens ? group.to : group.from;
      const auto& factors = flattens ? group.from : group.to;
      if (rows.size() != 1 || rows[0] != dim || factors.size() != 2) continue;
      boundaries_.push_back({reshape, flattens, factors[0], factors[1]});
      return true;
    }
    return false;
  }

  llvm::SetVector<Dimension> dimensions_;
  std::vector<Boundary> boundaries_;
  bool is_ordered_ = false;
};

// Whether the first dimension of the op's result counts independent problems.
bool IsBatched(Operation& op) {
  return llvm::isa<AttentionOp>(op) ||
         (llvm::isa<DotOp>(op) && TypeOf(op.getResult(0)).getRank() == 3);
}

llvm::DenseSet<int64_t> BatchAxes(const sharding::AxisGraph& graph) {
  llvm::DenseSet<int64_t> axes;
  for (const sharding::OpAxes& node : graph.nodes) {
    if (IsBatched(*node.op))
      axes.insert(graph.axes_of.at(node.op->getResult(0))[0]);
  }
  return axes;
}

void SwapFactors(Boundary boundary) {
  ReshapeOp reshape = boundary.reshape;
  Value unflattened = boundary.unflattened();
  Shape order = FirstDims(TypeOf(unflattened).getRank());
  std::swap(order[boundary.outer], order[boundary.inner]);
  GraphBuilder b(reshape.getContext());
  if (boundary.flattens) {
    b.InsertBefore(reshape);
    reshape->setOperand(0, b.Transpose(unflattened, order));
    return;
  }
  Shape shape(ShapeOf(unflattened));
  std::swap(shape[boundary.outer], shape[boundary.inner]);
  unflattened.setType(TypeOf(unflattened).clone(shape));
  b.InsertBefore(reshape->getNextNode());
  const Value restored = b.Transpose(unflattened, order);
  unflattened.replaceAllUsesExcept(restored, restored.getDefiningOp());
}

}  // namespace

void MakeBatchMajor(mlir::func::FuncOp function, const PassOptions& options) {
  if (llvm::none_of(function.front(), IsBatched)) return;
  const sharding::AxisGraph graph =
      sharding::FindAxes(function, options.mesh, options.storable_bytes);
  const llvm::DenseSet<int64_t> batches = BatchAxes(graph);
  const auto hides_batch = [&](Boundary& boundary) {
    const Shape& axes = graph.axes_of.at(boundary.unflattened());
    return batches.contains(axes[boundary.inner]) &&
           !batches.contains(axes[boundary.outer]);
  };

  llvm::DenseSet<Dimension> seen;
  std::vector<Boundary> swaps;
  for (DotOp dot : function.getOps<DotOp>()) {
    const Dimension first = {dot, 0};
    if (TypeOf(dot).getRank() != 2 || seen.contains(first)) continue;
    Rows rows(first);
    seen.insert_range(rows.dimensions());
    std::vector<Boundary> boundaries = rows.Boundaries();
    if (llvm::any_of(boundaries, hides_batch))
      llvm::append_range(swaps, boundaries);
  }
  llvm::for_each(swaps, SwapFactors);
  if (!swaps.empty()) Simplify(function);
}

}  // namespace tarry
