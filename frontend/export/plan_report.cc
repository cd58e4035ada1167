#include "frontend/export/plan_report.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "codegen/target.h"
#include "frontend/diagnostics/memory_use.h"
#include "frontend/planning/what_if.h"
#include "runtime/format/executable.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

struct GraphPlan {
  MemoryUse use;
  WhatIf plan;
};

// One for each graph. The equal graphs of micro-batches are planned once.
absl::StatusOr<std::vector<GraphPlan>> PlanGraphs(
    std::span<const UnrunGraph> graphs, const proto::Target& target) {
  std::vector<GraphPlan> plans;
  absl::flat_hash_map<std::pair<Fingerprint, int64_t>, WhatIf> known;
  for (const auto& [tape, graph, all_other_bytes] : graphs) {
    const int64_t other_bytes = all_other_bytes / MeshOf(target).size();
    const auto [entry, is_new] = known.try_emplace({graph.key, other_bytes});
    WhatIf& plan = entry->second;
    if (is_new) {
      ASSIGN_OR_RETURN(plan, PlanOn(graph, target, other_bytes));
    }
    plans.push_back({MemoryUseOf(graph, plan.forecast, other_bytes,
                                 target.hardware().memory_bytes()),
                     plan});
  }
  return plans;
}

const GraphPlan& Largest(std::span<const GraphPlan> plans) {
  return *std::ranges::max_element(
      plans, {}, [](const GraphPlan& plan) { return plan.use.total_bytes(); });
}

std::string InLines(std::span<const std::string> sentences) {
  std::string text;
  for (const std::string& line : sentences) absl::StrAppend(&text, line, "\n");
  return text;
}

std::string DescribeSpeeds(const proto::Target& target) {
  const DeviceSpeeds speeds = PassOptionsFor(*BackendFor(target)).device.speeds;
  const auto or_else = [](double rate, double other) {
    return rate > 0 ? rate : other;
  };
  return absl::StrFormat(
      "%.3g Tflop/s in float32 and %.3g in bfloat16, %.4g GB/s of memory, "
      "%.3g GB/s within a host and %.3g GB/s between hosts\n",
      speeds.flops_per_second / 1e12,
      or_else(speeds.bf16_flops_per_second, speeds.flops_per_second) / 1e12,
      speeds.memory_bytes_per_second / 1e9,
      speeds.collective_bytes_per_second / 1e9,
      or_else(speeds.network_bytes_per_second,
              speeds.collective_bytes_per_second) /
          1e9);
}

}  // namespace

tarry_plan PlanReport::View() const {
  tarry_plan plan = numbers;
  plan.memory = memory.c_str();
  plan.notes = notes.c_str();
  plan.speeds = speeds.c_str();
  plan.guessed_reads = guessed_reads.c_str();
  plan.advice = advice.c_str();
  return plan;
}

absl::StatusOr<PlanReport> PlanWork(const UnrunWork& work) {
  if (work.graphs.empty()) {
    return absl::InvalidArgumentError(
        "there is nothing to plan: the function neither returns nor updates a "
        "tensor that it computes");
  }
  ASSIGN_OR_RETURN(const std::vector<GraphPlan> plans,
                   PlanGraphs(work.graphs, work.target));
  const MemoryUse& use = Largest(plans).use;
  PlanReport report = {
      .numbers = {.graphs = std::ssize(plans),
                  .limit_bytes = use.limit_bytes,
                  .peak_bytes = use.total_bytes(),
                  .weight_bytes = use.bytes[MemoryUse::kWeights],
                  .gradient_bytes = use.bytes[MemoryUse::kGradients],
                  .optimizer_state_bytes =
                      use.bytes[MemoryUse::kOptimizerState],
                  .activation_bytes = use.bytes[MemoryUse::kActivations],
                  .other_bytes = use.bytes[MemoryUse::kOtherTensors],
                  .devices_needed = MeshOf(work.target).size()},
      .memory = Tabulate(use),
      .notes = InLines(Largest(plans).plan.notes),
      .speeds = DescribeSpeeds(work.target),
      .guessed_reads = InLines(work.guessed_reads)};
  tarry_plan& sums = report.numbers;
  for (const GraphPlan& each : plans) {
    const Forecast& forecast = each.plan.forecast;
    sums.bytes_sent_within_host += forecast.sent_bytes[kDeviceAxis];
    sums.bytes_sent_between_hosts += forecast.sent_bytes[kHostAxis];
    sums.seconds += forecast.seconds;
    sums.recompute_seconds += forecast.recompute_seconds;
    sums.unlimited_seconds +=
        std::max(forecast.seconds - each.use.lost_seconds(), 0.0);
  }
  if (use.total_bytes() <= use.limit_bytes) return report;

  ASSIGN_OR_RETURN(
      const DeviceCount count,
      FewestDevices(
          work.target, use.total_bytes(),
          [&](const proto::Target& larger) -> absl::StatusOr<int64_t> {
            ASSIGN_OR_RETURN(const std::vector<GraphPlan> others,
                             PlanGraphs(work.graphs, larger));
            return Largest(others).use.total_bytes();
          }));
  report.advice = Describe(count) + "\n";
  sums.devices_needed = count.fits ? count.mesh.size() : 0;
  return report;
}

}  // namespace tarry::frontend
