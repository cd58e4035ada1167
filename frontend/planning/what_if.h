// Plans a graph for devices other than those that the process has.

#ifndef TARRY_FRONTEND_PLANNING_WHAT_IF_H_
#define TARRY_FRONTEND_PLANNING_WHAT_IF_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "codegen/program/forecast.h"
#include "frontend/record/graph.h"
#include "runtime/format/executable.pb.h"
#include "support/sharding.h"

namespace tarry::frontend {

struct WhatIf {
  Forecast forecast;
  std::vector<std::string> notes;  // The compiler's sentences.
};

// The budget that leaves a device of `target` its usual margin.
int64_t BudgetOn(const proto::Target& target, int64_t other_bytes);

// The optimised plan of `graph`, if its arguments may lie wherever suits it and
// `other_bytes` of each device are taken.
absl::StatusOr<WhatIf> PlanOn(const Graph& graph, proto::Target target,
                              int64_t other_bytes);

// The outcome of a search for the fewest devices on which some work fits.
struct DeviceCount {
  // If the work does not fit, this is the largest mesh that was tried.
  DeviceMesh mesh;
  int64_t peak_bytes = 0;
  bool fits = false;
};

// `peak_bytes` is what the work needs on `target`, and is over its memory. A
// mesh of several hosts gets more hosts, and any other more devices.
absl::StatusOr<DeviceCount> FewestDevices(
    proto::Target target, int64_t peak_bytes,
    absl::FunctionRef<absl::StatusOr<int64_t>(const proto::Target&)> peak_on);

// Such as "4 devices would do, with 210.0 MiB on each."
std::string Describe(const DeviceCount& count);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_PLANNING_WHAT_IF_H_
