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

}  // namespace

llvm::SmallVector<Transfer, 2> Reshard(const DeviceMesh& mesh,
                                       const Distribution& from,
                                       const Sharding& to) {
  llvm::SmallVector<Transfer, 2> transfers;
  Sharding now = from.sharding;
  if (from.partial) {
    if (now.replicated() && !to.replicated() &&
        to == Sharding::Along(mesh, to.innermost(), from.partial_axes)) {
      return {{Transfer::kReduceScatter,
               from.partial_axes,
               {},
               to.innermost(),
               to}};
    }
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
