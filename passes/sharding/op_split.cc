#include "passes/sharding/op_split.h"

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

}  // namespace tarry::sharding
