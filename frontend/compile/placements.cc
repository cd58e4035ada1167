#include "frontend/compile/placements.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "frontend/compile/budget.h"
#include "frontend/record/placement.h"
#include "support/recompute.h"

namespace tarry::frontend {
namespace {

// A graph that touches no more than this has less work than the sharding cost
// model charges for one synchronisation of the devices.
constexpr double kTinyGraphBytes = 64 << 10;

const runtime::Array& ArrayOf(const Value& argument, bool alone) {
  return alone && argument.mesh.local_copy ? *argument.mesh.local_copy
                                           : *argument.array;
}

Placements OnOneDevice(const Graph& graph) {
  return {.arguments = {graph.arguments.size(), Sharding()}};
}

Placements Place(const Graph& graph, const DeviceMesh& mesh,
                 const Settings& settings, bool alone) {
  const auto wanted = [&](const std::optional<Sharding>& sharding) {
    return sharding && settings.sharding != proto::Options::NEVER
               ? std::optional(Within(mesh, *sharding))
               : std::nullopt;
  };
  Placements placements = {.mesh = mesh};
  placements.arguments.reserve(graph.arguments.size());
  for (const Value* argument : graph.arguments) {
    const std::optional<Sharding> now = ArrayOf(*argument, alone).sharding();
    placements.arguments.push_back(now ? now : wanted(argument->sharding()));
  }
  placements.results.reserve(graph.results.size());
  for (const Graph::Result& result : graph.results)
    placements.results.push_back(wanted(result.placement));
  return placements;
}

bool HasSplit(const Placements::Shardings& shardings) {
  return std::ranges::any_of(shardings, [](const auto& sharding) {
    return sharding && !sharding->replicated();
  });
}

bool HasOp(const Graph& graph, std::string_view primitive) {
  return std::ranges::any_of(graph.nodes, [&](const TapeNode* node) {
    return std::ranges::count(node->function->ops, primitive,
                              &PrimitiveOp::primitive) > 0;
  });
}

}  // namespace

bool PrefersOneDevice(const Graph& graph, const proto::Target& target,
                      const Settings& settings) {
  const proto::Topology& topology = target.topology();
  // A deterministic plan must not depend on whether an earlier one has fitted.
  if (topology.hosts() > 1 || topology.devices_per_host() == 1 ||
      topology.mixed() || graph.deterministic ||
      settings.sharding == proto::Options::ALWAYS ||
      (settings.sharding == proto::Options::AUTO && HasOp(graph, "place"))) {
    return false;
  }
  const double bytes = MostBytesOf(graph);
  if (topology.speeds().shared_cores()) {
    // The same cores would do the work either way. Only memory can call for a
    // split.
    const int64_t memory = target.hardware().memory_bytes();
    return graph.cost.largest_bytes <= StorableBytes(memory) &&
           2 * (bytes - graph.cost.bytes) <= static_cast<double>(memory);
  }
  // Each GPU runs the whole graph, and a scatter could give each other bits.
  return bytes <= kTinyGraphBytes && !HasOp(graph, "scatter");
}

Placements Placements::OnAllDevices(const Graph& graph,
                                    const proto::Target& target,
                                    const Settings& settings,
                                    bool prefers_one_device) {
  const DeviceMesh mesh = MeshOf(target);
  if (mesh.size() == 1) return OnOneDevice(graph);
  Placements placements = Place(graph, mesh, settings, /*alone=*/false);
  const bool is_split =
      HasSplit(placements.arguments) || HasSplit(placements.results);
  return prefers_one_device && !is_split ? OnOneDevice(graph) : placements;
}

Placements Placements::Alone(const Graph& graph, const proto::Target& target,
                             const Settings& settings) {
  const DeviceMesh host = {{1, target.topology().devices_per_host()}};
  if (host.size() == 1) return OnOneDevice(graph);
  Placements placements = Place(graph, host, settings, /*alone=*/true);
  int64_t unplaced_bytes = 0;
  for (size_t i = 0; i < graph.arguments.size(); ++i) {
    if (!placements.arguments[i])
      unplaced_bytes += BytesOf(graph.arguments[i]->type);
  }
  if (unplaced_bytes > target.hardware().memory_bytes() / 2) return placements;
  if (!HasSplit(placements.arguments) && !HasSplit(placements.results))
    return OnOneDevice(graph);
  // Another process may repeat this graph after its copies have been placed.
  for (std::optional<Sharding>& argument : placements.arguments)
    argument = argument.value_or(Sharding());
  return placements;
}

proto::Target LocalTarget(proto::Target target, const DeviceMesh& mesh) {
  target.mutable_topology()->set_hosts(1);
  target.mutable_topology()->set_devices_per_host(
      static_cast<int32_t>(mesh.size()));
  target.mutable_topology()->clear_host_index();
  // Autotuning could give each process different bits.
  target.mutable_hardware()->clear_tunes();
  return target;
}

}  // namespace tarry::frontend
