#include "passes/sharding/sharding.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/IR/OperationSupport.h"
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
  std::vector<Step> steps;
  Estimate estimate;
};

class Planner {
 public:
  Planner(mlir::func::FuncOp function, const ShardingOptions& options)
      : options_(options),
        graph_(
            FindAxes(function, options.device_count, options.storable_bytes)) {}

  // Returns the proposal to carry out, and explains it.
  Proposal Decide(std::vector<std::string>& notes) const {
    if (options_.policy == ShardingPolicy::kNever) {
      notes.emplace_back("Nothing is split, because sharding is turned off.");
      return Propose({});
    }
    Proposal modest = Propose(SelectAxes(graph_, {.arrivals = true}));
    Proposal bold = Boldest();
    const double baseline = modest.estimate.seconds;
    if (bold.axes == modest.axes) {
      notes.push_back(bold.axes.empty()
                          ? "Nothing is split: there is no work to divide."
                          : absl::StrCat("Follows hints and split arguments: ",
                                         Describe(bold), "."));
      return bold;
    }
    // Whoever reads a split result has to wait for the other devices too.
    bold.estimate.seconds += MeetingSeconds(options_.speeds);
    const std::string comparison = absl::StrFormat(
        "%s, against %.3g ms %s, at %s.", Describe(bold), 1e3 * baseline,
        modest.axes.empty() ? "unsplit"
                            : "following hints and split arguments alone",
        DescribeSpeeds());
    if (options_.policy == ShardingPolicy::kAlways ||
        bold.estimate.seconds * kRequiredSpeedup < baseline) {
      notes.push_back(absl::StrCat("Splits the work: ", comparison));
      return bold;
    }
    const double largest = modest.estimate.largest_bytes;
    if (largest > static_cast<double>(options_.storable_bytes) &&
        bold.estimate.largest_bytes < largest) {
      notes.push_back(
          absl::StrCat("Splits the work, to spare each device a tensor of ",
                       InBytes(largest), ": ", comparison));
      return bold;
    }
    notes.push_back(
        absl::StrCat("Declines a split that would not pay: ", comparison));
    return modest;
  }

 private:
  Proposal Propose(std::vector<int64_t> axes) const {
    Plan plan = Propagate(graph_, axes, options_);
    if (options_.atomics) BroadcastScatters(plan);
    if (options_.mixed_devices) BroadcastLibraryCalls(plan);
    CarryPartials(plan);
    std::vector<Step> steps = BucketAllReduces(plan, options_.bucket_bytes);
    const Estimate estimate =
        EstimateCost(graph_, plan, steps, options_.speeds);
    return {std::move(axes), std::move(plan), std::move(steps), estimate};
  }

  // Arguments may arrive split in a way that suits this graph badly, and then
  // it is better to gather them.
  Proposal Boldest() const {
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
    return absl::StrFormat(
        "%d of %d operations over %d devices, with %d all-reduce(s) of %d "
        "bytes and %d all-gather(s) of %d bytes, in an estimated %.3g ms",
        estimate.split_ops, estimate.ops, options_.device_count,
        estimate.all_reduces.collectives, estimate.all_reduces.bytes,
        estimate.all_gathers.collectives, estimate.all_gathers.bytes,
        1e3 * estimate.seconds);
  }

  // In the order of TARRY_SPEEDS.
  std::string DescribeSpeeds() const {
    const DeviceSpeeds& speeds = options_.speeds;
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

  const ShardingOptions& options_;
  const AxisGraph graph_;
};

void RemoveHints(mlir::func::FuncOp function) {
  for (PlaceOp place : llvm::make_early_inc_range(function.getOps<PlaceOp>())) {
    place.replaceAllUsesWith(place.getInput());
    place.erase();
  }
}

ShardingResult Spread(mlir::func::FuncOp function,
                      const ShardingOptions& options) {
  ShardingResult result;
  const Proposal proposal = Planner(function, options).Decide(result.notes);
  const Plan& plan = proposal.plan;
  for (mlir::Value argument : function.getArguments()) {
    result.arguments.push_back(plan.yielded.lookup(argument).placement);
  }
  for (mlir::OpOperand& use : plan.body().getTerminator()->getOpOperands()) {
    result.results.push_back(plan.wanted.lookup(&use).placement);
  }
  const Range own = ShardRange(options.device_count, 1, options.process_index,
                               options.process_count);
  for (int64_t device : llvm::seq(own.begin, own.begin + own.size)) {
    mlir::OwningOpRef graph = Partition(plan, proposal.steps, device);
    // Devices with equal shares are neighbours.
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
                     const ShardingOptions& options) {
  mlir::func::FuncOp function = *graph->getOps<mlir::func::FuncOp>().begin();
  if (options.device_count == 1 || options.policy == ShardingPolicy::kNever) {
    sharding::RemoveHints(function);
  }
  if (options.device_count > 1) return sharding::Spread(function, options);
  ShardingResult result = {
      .arguments = std::vector<Placement>(function.getNumArguments()),
      .results = std::vector<Placement>(function.getNumResults()),
      .graph_of_device = {0}};
  result.graphs.push_back(std::move(graph));
  return result;
}

}  // namespace tarry
