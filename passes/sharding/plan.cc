#include "passes/sharding/plan.h"

#include <algorithm>
#include <optional>

#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::sharding {

std::optional<OpSplit> OpSplit::Giving(const Sharding& sharding,
                                       mlir::Value tensor,
                                       llvm::ArrayRef<int64_t> indices,
                                       const IterationSpace& space) {
  OpSplit split;
  for (auto [own, of_tensor] : llvm::zip(split.by_axis, sharding.splits)) {
    if (!of_tensor) continue;
    own = {indices[of_tensor.dim],
           ShapeOf(tensor)[of_tensor.dim] / of_tensor.unit};
    if (!own || space.extents[own.index] % own.pieces != 0) return std::nullopt;
  }
  return split;
}

bool OpSplit::Spans(const DeviceMesh& mesh) const {
  return llvm::all_of(kMeshAxes, [&](MeshAxis axis) {
    return by_axis[axis] || mesh.sizes[axis] == 1;
  });
}

Sharding OpSplit::ShardingOf(mlir::Value tensor,
                             llvm::ArrayRef<int64_t> indices,
                             const DeviceMesh& mesh) const {
  Sharding sharding;
  for (const MeshAxis axis : kMeshAxes) {
    const IndexSplit split = by_axis[axis];
    const int64_t dim = PositionOf(split.index, indices);
    if (split && dim < std::ssize(indices) && mesh.sizes[axis] > 1)
      sharding.splits[axis] = {dim, ShapeOf(tensor)[dim] / split.pieces};
  }
  return sharding;
}

Distribution OpSplit::YieldOf(mlir::OpResult result,
                              const IterationSpace& space,
                              const DeviceMesh& mesh) const {
  Distribution distribution = {
      ShardingOf(result, space.results[result.getResultNumber()], mesh)};
  for (const MeshAxis axis : kMeshAxes) {
    if (mesh.sizes[axis] == 1) continue;
    const bool reduces = by_axis[axis] && space.IsReduced(by_axis[axis].index);
    distribution.partial_axes[axis] = reduces;
    if (reduces) distribution.partial = space.combiner;
  }
  if (!distribution.partial) distribution.partial_axes = kAllAxes;
  return distribution;
}

bool Plan::Coincide(mlir::Value value, Sharding a, Sharding b) const {
  if (a == b) return true;
  for (auto [x, y] : llvm::zip(a.splits, b.splits)) {
    const auto is_same = [&, dim = x.dim](int64_t device) {
      return RangeOf(value, dim, a, device) == RangeOf(value, dim, b, device);
    };
    if (x.dim != y.dim || (x && !llvm::all_of(llvm::seq(mesh.size()), is_same)))
      return false;
  }
  return true;
}

Range Plan::RangeOf(mlir::Value value, int64_t dim, Sharding sharding,
                    int64_t device) const {
  return sharding.RangeOf(dim, ShapeOf(value)[dim], mesh, device);
}

double Plan::ShareOf(mlir::Value value, Sharding sharding,
                     int64_t device) const {
  double share = 1;
  for (int64_t dim = 0; dim < TypeOf(value).getRank() && !sharding.replicated();
       ++dim) {
    const int64_t size = ShapeOf(value)[dim];
    if (size > 0)
      share *= static_cast<double>(RangeOf(value, dim, sharding, device).size) /
               static_cast<double>(size);
  }
  return share;
}

double Plan::ShareOf(mlir::Operation* op, int64_t device) const {
  double share = 1;
  for (mlir::Value result : op->getResults())
    share = std::min(share,
                     ShareOf(result, yielded.lookup(result).sharding, device));
  for (mlir::OpOperand& use : op->getOpOperands())
    share = std::min(share,
                     ShareOf(use.get(), wanted.lookup(&use).sharding, device));
  return share;
}

bool Plan::IsSplit(mlir::Operation* op) const {
  return llvm::any_of(op->getResults(),
                      [&](mlir::Value result) {
                        return !yielded.lookup(result).sharding.replicated();
                      }) ||
         llvm::any_of(op->getOpOperands(), [&](mlir::OpOperand& use) {
           return !wanted.lookup(&use).sharding.replicated();
         });
}

bool Plan::Converts(mlir::OpOperand& use) const {
  const Distribution from = yielded.lookup(use.get()), to = wanted.lookup(&use);
  return from.partial != to.partial || from.partial_axes != to.partial_axes ||
         !Coincide(use.get(), from.sharding, to.sharding);
}

llvm::SmallVector<Transfer, 2> Plan::TransfersOf(mlir::Value value) const {
  const Distribution from = yielded.lookup(value);
  if (!from.partial && (from.sharding.replicated() || CountOf(value) == 0))
    return {};
  // Uses that disagree all take their parts from the whole value.
  std::optional<Sharding> common;
  for (mlir::OpOperand& use : value.getUses()) {
    if (!Converts(use)) continue;
    const Sharding own = wanted.lookup(&use).sharding;
    common = !common || Coincide(value, *common, own) ? own : Sharding();
  }
  if (!common) return {};
  return Reshard(mesh, from,
                 from.partial && PartialBytes(value) < kSmallBytes
                     ? from.sharding
                     : *common);
}

int64_t PartialBytes(mlir::Value value) {
  return CountOf(value) * BytesOf(Widened(ElementOf(value)));
}

mlir::BlockArgument DonorArgumentOf(mlir::func::FuncOp function,
                                    unsigned result) {
  const std::optional<int> donor = DonorOf(function, result);
  return donor ? function.getArgument(*donor) : nullptr;
}

}  // namespace tarry::sharding
