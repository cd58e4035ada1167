// Which devices a graph runs on, and where its arguments and results lie.

#ifndef TARRY_FRONTEND_COMPILE_PLACEMENTS_H_
#define TARRY_FRONTEND_COMPILE_PLACEMENTS_H_

#include <optional>
#include <vector>

#include "frontend/compile/settings.h"
#include "frontend/record/graph.h"
#include "runtime/format/executable.h"
#include "support/sharding.h"

namespace tarry::frontend {

// An empty sharding is for the compiler to choose.
struct Placements {
  using Shardings = std::vector<std::optional<Sharding>>;

  // For a graph that runs on all the devices of `target`. With
  // `prefers_one_device`, the mesh has one device unless a tensor is split.
  static Placements OnAllDevices(const Graph& graph,
                                 const proto::Target& target,
                                 const Settings& settings,
                                 bool prefers_one_device = false);
  // For a graph that a process of a mesh runs by itself, on the `local_copy` of
  // each argument that has one. Each of its devices runs the whole graph,
  // unless the graph's tensors are split or too large for that.
  static Placements Alone(const Graph& graph, const proto::Target& target,
                          const Settings& settings);

  DeviceMesh mesh;
  Shardings arguments;
  Shardings results;  // May be empty if the mesh has one device.
};

// Whether `target` has several devices, but it is plain without planning that
// splitting `graph` would gain nothing. It can then be compiled as for one
// device, whose executable the runtime accepts for several.
bool PrefersOneDevice(const Graph& graph, const proto::Target& target,
                      const Settings& settings);

// The part of `target` for a mesh that is smaller than its own.
proto::Target LocalTarget(proto::Target target, const DeviceMesh& mesh);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_PLACEMENTS_H_
