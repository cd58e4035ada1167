#include "frontend/planning/what_if.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "codegen/compiler.h"
#include "frontend/compile/budget.h"
#include "frontend/compile/to_mlir.h"
#include "runtime/client/margin.h"
#include "runtime/format/executable.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

// The search ends at this many devices, or at a few times the present number.
constexpr int64_t kMostDevices = 256;
constexpr int64_t kLeastGrowth = 4;

}  // namespace

int64_t BudgetOn(const proto::Target& target, int64_t other_bytes) {
  const int64_t limit = target.hardware().memory_bytes();
  return RoomFor(
             {.limit = {limit, runtime::MarginOf(limit, /*is_physical=*/false)},
              .resident_bytes = other_bytes},
             /*argument_bytes=*/0, {}, /*deterministic=*/false)
      .budget;
}

absl::StatusOr<WhatIf> PlanOn(const Graph& graph, proto::Target target,
                              int64_t other_bytes) {
  proto::Options& options = *target.mutable_options();
  options.set_deterministic(graph.deterministic);
  options.set_memory_budget(BudgetOn(target, other_bytes));
  Compiler compiler(/*cache_dir=*/"", /*dump_dir=*/"");
  const std::vector<std::optional<Sharding>> unplaced(graph.arguments.size());
  ASSIGN_OR_RETURN(auto module, BuildModule(graph, unplaced, graph.offsets,
                                            compiler.context()));
  ASSIGN_OR_RETURN(Compilation plan, compiler.Plan(std::move(module), target));
  return WhatIf{std::move(plan.forecast), std::move(plan.notes)};
}

// Each plan is dear, so a failure is made to rule out as much as it can: twice
// the devices need at least half the memory each.
absl::StatusOr<DeviceCount> FewestDevices(
    proto::Target target, int64_t peak_bytes,
    absl::FunctionRef<absl::StatusOr<int64_t>(const proto::Target&)> peak_on) {
  const DeviceMesh present = MeshOf(target);
  const MeshAxis axis = present.sizes[kHostAxis] > 1 ? kHostAxis : kDeviceAxis;
  const int64_t limit = target.hardware().memory_bytes();
  const int64_t most =
      std::max(kMostDevices * present.sizes[axis] / present.size(),
               kLeastGrowth * present.sizes[axis]);
  const auto attempt = [&](int64_t size) -> absl::StatusOr<DeviceCount> {
    proto::Topology& topology = *target.mutable_topology();
    topology.clear_host_index();
    axis == kHostAxis
        ? topology.set_hosts(static_cast<int32_t>(size))
        : topology.set_devices_per_host(static_cast<int32_t>(size));
    ASSIGN_OR_RETURN(const int64_t peak, peak_on(target));
    return DeviceCount{MeshOf(target), peak, peak <= limit};
  };
  const auto least_after = [&](const DeviceCount& failed) {
    const int64_t size = failed.mesh.sizes[axis];
    const double scaled = static_cast<double>(size) *
                          static_cast<double>(failed.peak_bytes) /
                          static_cast<double>(limit);
    return std::max(size + 1, static_cast<int64_t>(std::ceil(std::min(
                                  scaled, static_cast<double>(most)))));
  };

  // The work fits on no fewer than `least`.
  int64_t least = least_after({present, peak_bytes});
  ASSIGN_OR_RETURN(const DeviceCount first, attempt(least));
  if (first.fits || least == most) return first;
  least = least_after(first);
  ASSIGN_OR_RETURN(DeviceCount best, attempt(most));
  // The answer is usually near the bound, so the steps start small.
  for (int64_t step = 0; best.fits && least < best.mesh.sizes[axis];
       step = 2 * step + 1) {
    const int64_t middle = (least + best.mesh.sizes[axis]) / 2;
    ASSIGN_OR_RETURN(const DeviceCount next,
                     attempt(std::min(least + step, middle)));
    if (next.fits) {
      best = next;
    } else {
      least = least_after(next);
    }
  }
  return best;
}

std::string Describe(const DeviceCount& count) {
  const auto [hosts, per_host] = count.mesh.sizes;
  const std::string devices = absl::StrCat(
      Counted(count.mesh.size(), "device"),
      hosts > 1 ? absl::StrCat(" (", hosts, " hosts of ", per_host, ")") : "");
  const std::string peak = InBytes(static_cast<double>(count.peak_bytes));
  return count.fits
             ? absl::StrCat(devices, " would do, with ", peak, " on each.")
             : absl::StrCat("More devices would not do: each of ", devices,
                            " would still need ", peak, ".");
}

}  // namespace tarry::frontend
