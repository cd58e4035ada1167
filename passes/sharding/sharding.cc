#include "passes/sharding/sharding.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/IR/OperationSupport.h"
#include "passes/analysis/cost.h"
#include "passes/sharding/axes.h"
#include "passes/sharding/bucketing.h"
#include "passes/sharding/cost.h"
#include "passes/sharding/partials.h"
#include "passes/sharding/partition.h"
#include "passes/sharding/plan.h"
#include "passes/sharding/propagation.h"
#include "passes/sharding/selection.h"
#include "support/text.h"

namespace tarry::sharding {
namespace {

// The estimates are rough, so a split that nobody asked for must win clearly.
constexpr double kRequiredSpeedup = 1.1;

struct Proposal {
  std::vector<int64_t> axes;
  Plan plan;
  std::vector<Action> actions;
  Estimate estimate;
};

class Planner {
 public:
  Planner(mlir::func::FuncOp function, const PassOptions& options)
      : options_(options),
        graph_(FindAxes(function, options.mesh, options.storable_bytes)) {}

  // Returns the proposal to carry out, and explains it.
  Proposal Decide(std::vector<std::string>& notes) const {
    if (options_.policy == ShardingPolicy::kNever) {
      notes.emplace_back("Nothing is split, because sharding is turned off.");
      return Propose({});
    }
    Proposal narrow = Propose(SelectAxes(graph_, {.arrivals = true}));
    Proposal wide = WidestSplit();
    const double baseline = narrow.estimate.seconds;
    if (wide.axes == narrow.axes) {
      notes.push_back(wide.axes.empty()
                          ? "Nothing is split: there is no work to divide."
                          : absl::StrCat("Follows hints and split arguments: ",
                                         Describe(wide), "."));
      return wide;
    }
    // A reader of a split result must also wait for the other devices.
    wide.estimate.seconds += SyncSeconds(options_.device.speeds);
    const std::string comparison = absl::StrFormat(
        "%s, against %.3g ms %s, at %s.", Describe(wide), 1e3 * baseline,
        narrow.axes.empty() ? "unsplit"
                            : "following hints and split arguments alone",
        DescribeSpeeds());
    if (options_.policy == ShardingPolicy::kAlways ||
        wide.estimate.seconds * kRequiredSpeedup < baseline) {
      notes.push_back(absl::StrCat("Splits the work: ", comparison));
      return wide;
    }
    const double largest = narrow.estimate.largest_bytes;
    if (largest > static_cast<double>(options_.storable_bytes) &&
        wide.estimate.largest_bytes < largest) {
      notes.push_back(
          absl::StrCat("Splits the work, to spare each device a tensor of ",
                       InBytes(largest), ": ", comparison));
      return wide;
    }
    notes.push_back(
        absl::StrCat("Declines a split that would not pay: ", comparison));
    return narrow;
  }

 private:
  Proposal Propose(std::vector<int64_t> axes) const {
    Plan plan = Propagate(graph_, axes, options_);
    if (options_.device.scatters_race && !options_.deterministic)
      BroadcastScatters(plan);
    if (options_.device.mixed) BroadcastLibraryCalls(plan);
    CarryPartials(plan);
    std::vector<Action> actions = BucketAllReduces(plan, options_.bucket_bytes);
    const Estimate estimate =
        EstimateCost(graph_, plan, actions, options_.device.speeds);
    return {std::move(axes), std::move(plan), std::move(actions), estimate};
  }

  // Arguments may arrive split in a way that suits this graph badly, and then
  // it is better to gather them.
  Proposal WidestSplit() const {
    const bool any = options_.policy == ShardingPolicy::kAlways;
    Proposal following = Propose(
        SelectAxes(graph_, {.arrivals = true, .heavy = true, .any = any}));
    std::vector<int64_t> axes = SelectAxes(graph_, {.heavy = true, .any = any});
    if (axes.empty() || axes == following.axes) return following;
    Proposal afresh = Propose(std::move(axes));
    const bool better =
        afresh.estimate.seconds * kRequiredSpeedup < following.estimate.seconds;
    return std::move(better ? afresh : following);
  }

  std::string Describe(const Proposal& proposal) const {
    const Estimate& estimate = proposal.estimate;
    const auto traffic = [&](Transfer::Kind kind, std::string_view name) {
      const auto [count, bytes] = estimate.traffic[kind];
      return absl::StrFormat("%d %s(s) of %d bytes", count, name, bytes);
    };
    std::string collectives = traffic(Transfer::kAllReduce, "all-reduce");
    for (const auto& [kind, name] :
         {std::pair(Transfer::kReduceScatter, "reduce-scatter"),
          {Transfer::kAllToAll, "all-to-all"}}) {
      if (estimate.traffic[kind].collectives > 0)
        absl::StrAppend(&collectives, ", ", traffic(kind, name));
    }
    return absl::StrFormat(
        "%d of %d operations over %d devices, with %s and %s, in an estimated "
        "%.3g ms",
        estimate.split_ops, estimate.ops, options_.mesh.size(), collectives,
        traffic(Transfer::kAllGather, "all-gather"), 1e3 * estimate.seconds);
  }

  // In the order of TARRY_SPEEDS.
  std::string DescribeSpeeds() const {
    const DeviceSpeeds& speeds = options_.device.speeds;
    std::string text = absl::StrFormat(
        "%.4g operations and %.4g bytes of memory a second, and all-reduces of "
        "%.4g bytes a second after %.4g s",
        speeds.flops_per_second, speeds.memory_bytes_per_second,
        speeds.collective_bytes_per_second, speeds.collective_latency_seconds);
    for (const auto& [type, rate] :
         {std::pair("TF32", speeds.tf32_flops_per_second),
          std::pair("float16", speeds.f16_flops_per_second),
          std::pair("bfloat16", speeds.bf16_flops_per_second),
          std::pair("float64", speeds.f64_flops_per_second)}) {
      if (rate > 0)
        absl::StrAppendFormat(&text, "; %s dots at %.4g", type, rate);
    }
    return text;
  }

  const PassOptions& options_;
  const AxisGraph graph_;
};

void RemoveHints(mlir::func::FuncOp function) {
  for (PlaceOp place : llvm::make_early_inc_range(function.getOps<PlaceOp>())) {
    place.replaceAllUsesWith(place.getInput());
    place.erase();
  }
}

ShardingResult Spread(mlir::func::FuncOp function, const PassOptions& options) {
  ShardingResult result;
  const Proposal proposal = Planner(function, options).Decide(result.notes);
  const Plan& plan = proposal.plan;
  for (mlir::Value argument : function.getArguments()) {
    result.arguments.push_back(plan.yielded.lookup(argument).sharding);
  }
  for (mlir::OpOperand& use : plan.body().getTerminator()->getOpOperands()) {
    result.results.push_back(plan.wanted.lookup(&use).sharding);
  }
  const int64_t per_host = options.mesh.sizes[kDeviceAxis];
  for (int64_t local : llvm::seq(per_host)) {
    const int64_t device = options.host_index * per_host + local;
    mlir::OwningOpRef graph = Partition(plan, proposal.actions, device);
    // Devices with equal shares are neighbours, so only the last graph can be
    // the same as this one.
    if (result.graphs.empty() ||
        !mlir::OperationEquivalence::isEquivalentTo(
            *graph, *result.graphs.back(),
            mlir::OperationEquivalence::IgnoreLocations)) {
      result.graphs.push_back(std::move(graph));
    }
    result.graph_of_device.push_back(std::ssize(result.graphs) - 1);
  }
  return result;
}

}  // namespace
}  // namespace tarry::sharding

namespace tarry {

ShardingResult Shard(mlir::OwningOpRef<mlir::ModuleOp> graph,
                     const PassOptions& options) {
  mlir::func::FuncOp function = FunctionOf(*graph);
  if (options.mesh.size() == 1 || options.policy == ShardingPolicy::kNever) {
    sharding::RemoveHints(function);
  }
  if (options.mesh.size() > 1) return sharding::Spread(function, options);
  ShardingResult result = {
      .arguments = std::vector<Sharding>(function.getNumArguments()),
      .results = std::vector<Sharding>(function.getNumResults()),
      .graph_of_device = {0}};
  result.graphs.push_back(std::move(graph));
  return result;
}

}  // namespace tarry
