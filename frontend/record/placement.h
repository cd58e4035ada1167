// How a value's placement passes to the values that replace it.

#ifndef TARRY_FRONTEND_RECORD_PLACEMENT_H_
#define TARRY_FRONTEND_RECORD_PLACEMENT_H_

#include "frontend/record/tape.h"
#include "support/sharding.h"

namespace tarry::frontend {

// Leaves out the axes of one device.
inline Sharding Within(const DeviceMesh& mesh, Sharding sharding) {
  for (const MeshAxis axis : kMeshAxes) {
    if (mesh.sizes[axis] == 1) sharding.splits[axis] = {};
  }
  return sharding;
}

// A hint holds for a tensor, so it passes to each value that is computed into
// that tensor, until another hint replaces it.
inline void InheritHint(const Storage& storage, Value& value) {
  const Hold& old = storage.content;
  if (!old || !old->is_hinted || value.is_hinted || !value.pending() ||
      old->type != value.type) {
    return;
  }
  value.placement = old->placement;
  value.is_hinted = true;
}

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_PLACEMENT_H_
