#include "passes/sharding/reshard.h"

#include <utility>

namespace tarry::sharding {
namespace {

Sharding Only(Sharding sharding, AxisSet axes) {
  for (const MeshAxis axis : kMeshAxes) {
    if (!axes[axis]) sharding.splits[axis] = {};
  }
  return sharding;
}

// The mesh axes along which devices' ranges change. Axes of size 1 count too,
// so that on a single host a collective runs over all axes.
AxisSet ChangingAxes(const DeviceMesh& mesh, const Sharding& from,
                     const Sharding& to) {
  AxisSet axes;
  for (const MeshAxis axis : kMeshAxes)
    axes[axis] = from.splits[axis] != to.splits[axis] || mesh.sizes[axis] == 1;
  // Devices subdivide their host's range, so their ranges change when it does.
  const Split inner = from.splits[kDeviceAxis];
  if (axes[kHostAxis] && inner &&
      (inner.dim == from.splits[kHostAxis].dim ||
       inner.dim == to.splits[kHostAxis].dim))
    axes.set(kDeviceAxis);
  return axes;
}

// Combines a partial value straight into the parts that `to` gives, if that is
// possible. Where the hosts are to hold the same parts, they exchange only
// those, after each has combined its own devices' terms.
llvm::SmallVector<Transfer, 2> Scatter(const DeviceMesh& mesh,
                                       const Distribution& from,
                                       const Sharding& to) {
  const Split divided = Only(to, from.partial_axes).innermost();
  Sharding after = from.sharding;
  AxisSet replicating;
  for (const MeshAxis axis : kMeshAxes) {
    if (!from.partial_axes[axis] || mesh.sizes[axis] == 1) continue;
    replicating[axis] = !to.splits[axis];
    if (to.splits[axis]) after.splits[axis] = divided;
  }
  // The hosts cannot divide a dimension that their devices have divided.
  if (!divided || after != to ||
      from.sharding.splits[kDeviceAxis].dim == divided.dim)
    return {};
  llvm::SmallVector<Transfer, 2> transfers = {{Transfer::kReduceScatter,
                                               from.partial_axes & ~replicating,
                                               {},
                                               divided,
                                               to}};
  if (replicating.any())
    transfers.push_back(
        {.kind = Transfer::kAllReduce, .axes = replicating, .after = to});
  return transfers;
}

}  // namespace

llvm::SmallVector<Transfer, 2> Reshard(const DeviceMesh& mesh,
                                       const Distribution& from,
                                       const Sharding& to) {
  llvm::SmallVector<Transfer, 2> transfers;
  Sharding now = from.sharding;
  if (from.partial) {
    transfers = Scatter(mesh, from, to);
    if (!transfers.empty()) return transfers;
    transfers.push_back({.kind = Transfer::kAllReduce,
                         .axes = from.partial_axes,
                         .after = now});
  }

  const AxisSet changing = ChangingAxes(mesh, now, to);
  const auto is_uniform = [&](const Sharding& part) {
    return part == Sharding::Along(mesh, part.innermost(), changing);
  };
  const Sharding old_part = Only(now, changing), new_part = Only(to, changing);
  const Split joined = old_part.innermost(), divided = new_part.innermost();
  if (!joined) return transfers;
  if (is_uniform(old_part)) {
    const bool swaps =
        divided && divided.dim != joined.dim && is_uniform(new_part);
    transfers.push_back(
        swaps ? Transfer{Transfer::kAllToAll, changing, joined, divided, to}
              : Transfer{Transfer::kAllGather,
                         changing,
                         joined,
                         {},
                         Only(now, ~changing)});
    return transfers;
  }
  for (const MeshAxis axis : llvm::reverse(kMeshAxes)) {
    if (!old_part.splits[axis]) continue;
    const Split split = std::exchange(now.splits[axis], {});
    transfers.push_back(
        {Transfer::kAllGather, AxisSet().set(axis), split, {}, now});
  }
  return transfers;
}

}  // namespace tarry::sharding
