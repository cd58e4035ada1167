#include "passes/sharding/planner.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/sharding/bucketing.h"
#include "passes/sharding/partials.h"
#include "passes/sharding/selection.h"
#include "support/text.h"

namespace tarry::sharding {
namespace {

// The estimates are rough, so a split that nobody asked for must win clearly.
constexpr double kRequiredSpeedup = 1.1;
// Data parallelism comes first and wins a near tie, since its traffic overlaps.
constexpr double kPreference = 1.03;

// A smaller tensor is not worth splitting, as long as all such tensors together
// take a small part of the memory.
constexpr int64_t kLeastStateBytes = 64 << 10;
constexpr int64_t kShareOfSmallTensors = 64;

// These divide the memory that is left for temporaries. A gathered bucket, the
// next one and two of gradients may be live at once.
constexpr int64_t kBucketsInMemory = 16;
constexpr int64_t kHugeTensorsInMemory = 6;

constexpr AxisSet kWithinHosts = 1U << kDeviceAxis;

double SecondsOf(const Proposal& proposal) { return proposal.estimate.seconds; }

int64_t LeastStateBytes(mlir::func::FuncOp function, int64_t budget) {
  std::vector<int64_t> sizes;
  for (mlir::Value argument : function.getArguments())
    sizes.push_back(BytesOf(argument));
  for (mlir::OpOperand& result : function.front().back().getOpOperands()) {
    if (!DonorOf(function, result.getOperandNumber()))
      sizes.push_back(BytesOf(result.get()));
  }
  llvm::sort(sizes);
  int64_t room = budget / kShareOfSmallTensors;
  for (const int64_t bytes : sizes) {
    room -= bytes;
    if (room < 0) return std::min(bytes, kLeastStateBytes);
  }
  return kLeastStateBytes;
}

// Whether the graph updates large tensors that arrive split, and `plan` splits
// no others that are on the devices. It then only serves an earlier split.
bool ServesEarlierSplit(const Plan& plan) {
  const auto large_arrival = [](mlir::BlockArgument argument) {
    return argument && BytesOf(argument) >= kLeastStateBytes
               ? ArrivalOf(argument)
               : std::nullopt;
  };
  const auto is_split_donor = [&](unsigned result) {
    return !large_arrival(DonorArgumentOf(plan.function, result))
                .value_or(Sharding())
                .replicated();
  };
  const auto stays = [&](mlir::BlockArgument argument) {
    const Sharding planned = plan.yielded.lookup(argument).sharding;
    return large_arrival(argument).value_or(planned) == planned;
  };
  return llvm::any_of(llvm::seq(plan.body().back().getNumOperands()),
                      is_split_donor) &&
         llvm::all_of(plan.body().getArguments(), stays);
}

}  // namespace

double Proposal::WeightedSeconds() const {
  const bool spans_hosts = strategy.state &&
                           strategy.state->mesh_axes[kHostAxis] &&
                           plan.mesh.sizes[kHostAxis] > 1;
  return estimate.seconds * (spans_hosts ? kRequiredSpeedup : 1);
}

Planner::Planner(mlir::func::FuncOp function, const PassOptions& options)
    : options_(options),
      graph_(FindAxes(function, options.mesh, options.storable_bytes)) {}

Proposal Planner::Fastest(std::vector<std::string>& notes) const {
  std::vector<std::string> plain_notes;
  Proposal plain = FastestAlongAxes(plain_notes);
  // For speed alone, state is split only within hosts: each process can then
  // still read it, or save it after another has been lost.
  const bool may_split = options_.memory_budget > 0 && !options_.deterministic;
  const StateCriteria state = {
      may_split ? StateCriteria::kUpdated : StateCriteria::kArrivals,
      kWithinHosts, kLeastStateBytes};
  std::optional<Proposal> best;
  if (options_.policy != ShardingPolicy::kNever && HasState(state)) {
    for (Strategy& strategy : StrategiesWith(state)) {
      Proposal proposal = Propose(std::move(strategy));
      const double speedup =
          ServesEarlierSplit(proposal.plan) ? 1 : kRequiredSpeedup;
      if (SecondsOf(proposal) * speedup < SecondsOf(plain) &&
          (!best || SecondsOf(proposal) * kPreference < SecondsOf(*best)))
        best = std::move(proposal);
    }
  }
  if (!best) {
    llvm::append_range(notes, plain_notes);
    return plain;
  }
  notes.push_back(absl::StrFormat(
      "Splits the work, and updates split tensors where they lie: %s, against "
      "%.3g ms otherwise, at %s.",
      Describe(*best), 1e3 * SecondsOf(plain), DescribeSpeeds()));
  return *std::move(best);
}

std::vector<Proposal> Planner::Frugal() const {
  const int64_t least_bytes =
      LeastStateBytes(graph_.function, options_.memory_budget);
  std::vector<Proposal> proposals;
  const auto add = [&](Proposal proposal) {
    Strategy strategy = proposal.strategy;
    proposals.push_back(std::move(proposal));
    if (std::exchange(strategy.sums_whole_gradients, false))
      proposals.push_back(Propose(std::move(strategy)));
  };
  const std::vector<int64_t> batches =
      SelectAxes(graph_, {.heavy = true, .batches = true});
  for (const AxisSet axes : {kWithinHosts, kAllAxes}) {
    if (axes == kWithinHosts && options_.mesh.sizes[kHostAxis] == 1) continue;
    StateCriteria state = {StateCriteria::kAll, axes, least_bytes};
    for (Strategy& strategy : StrategiesWith(state)) {
      add(Propose(std::move(strategy)));
      if (std::optional<Proposal> variant = AroundHugeTensors(proposals.back()))
        proposals.push_back(*std::move(variant));
    }
    if (batches.empty()) continue;
    // An activation that has travelled cannot be recomputed. So pure data
    // parallelism may fit where faster plans do not, even with a batch that
    // does not divide evenly.
    state.keeps_axes = true;
    Proposal pure = Propose({batches, state});
    if (std::ranges::find(proposals, SecondsOf(pure), SecondsOf) ==
        proposals.end())
      add(std::move(pure));
  }
  std::ranges::stable_sort(proposals, {}, &Proposal::WeightedSeconds);
  return proposals;
}

void Planner::Reschedule(Proposal& proposal, GatherLimits limits) const {
  proposal.limits = limits;
  std::vector<Action> actions =
      BucketReductions(proposal.plan, limits.bucket_bytes);
  proposal.schedule = proposal.strategy.state
                          ? ScheduleGathers(proposal.plan, actions, limits)
                          : GatherSchedule{std::move(actions)};
  proposal.estimate = EstimateCost(graph_, proposal.plan,
                                   proposal.schedule.actions, options_.device);
}

Proposal Planner::Propose(Strategy strategy) const {
  Plan plan = Propagate(graph_, strategy, options_);
  if (options_.device.scatters_race && !options_.deterministic)
    BroadcastScatters(plan);
  if (options_.device.mixed) BroadcastLibraryCalls(plan);
  const bool may_sum = strategy.state && strategy.sums_whole_gradients;
  strategy.sums_whole_gradients =
      CarryPartials(plan, may_sum ? strategy.most_gathered_bytes : 0);
  const double held_bytes = HeldBytes(plan);
  Proposal proposal = {std::move(strategy), std::move(plan), held_bytes};
  const bool is_frugal = proposal.strategy.state &&
                         proposal.strategy.state->scope == StateCriteria::kAll;
  const int64_t bucket_bytes =
      is_frugal ? FrugalBucketBytes(proposal) : options_.bucket_bytes;
  Reschedule(proposal, {bucket_bytes, /*ahead_bytes=*/1});
  return proposal;
}

Proposal Planner::FastestAlongAxes(std::vector<std::string>& notes) const {
  if (options_.policy == ShardingPolicy::kNever) {
    notes.emplace_back("Nothing is split, because sharding is turned off.");
    return Propose({});
  }
  Proposal narrow = Propose({SelectAxes(graph_, {.arrivals = true})});
  Proposal wide = WidestSplit();
  const double baseline = narrow.estimate.seconds;
  if (wide.strategy.axes == narrow.strategy.axes) {
    notes.push_back(wide.strategy.axes.empty()
                        ? "Nothing is split: there is no work to divide."
                        : absl::StrCat("Follows hints and split arguments: ",
                                       Describe(wide), "."));
    return wide;
  }
  // A reader of a split result must also wait for the other devices.
  wide.estimate.seconds +=
      SyncSeconds(options_.mesh, kAllAxes, options_.device.speeds);
  const std::string comparison = absl::StrFormat(
      "%s, against %.3g ms %s, at %s.", Describe(wide), 1e3 * baseline,
      narrow.strategy.axes.empty()
          ? "unsplit"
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

// Arguments may arrive split in a way that suits this graph badly, and then it
// is better to gather them.
Proposal Planner::WidestSplit() const {
  const bool any = options_.policy == ShardingPolicy::kAlways;
  Proposal following = Propose(
      {SelectAxes(graph_, {.arrivals = true, .heavy = true, .any = any})});
  std::vector<int64_t> axes = SelectAxes(graph_, {.heavy = true, .any = any});
  if (axes.empty() || axes == following.strategy.axes) return following;
  Proposal afresh = Propose({std::move(axes)});
  const bool better =
      SecondsOf(afresh) * kRequiredSpeedup < SecondsOf(following);
  return std::move(better ? afresh : following);
}

std::vector<Strategy> Planner::StrategiesWith(StateCriteria state) const {
  std::vector<Strategy> strategies;
  for (const AxisCriteria criteria :
       {AxisCriteria{.heavy = true}, AxisCriteria{.layers = true},
        AxisCriteria{.heavy = true, .layers = true, .between_layers = true}}) {
    std::vector<int64_t> axes = SelectAxes(graph_, criteria);
    if (std::ranges::find(strategies, axes, &Strategy::axes) ==
        strategies.end())
      strategies.push_back({std::move(axes), state});
  }
  return strategies;
}

bool Planner::HasState(StateCriteria state) const {
  mlir::func::FuncOp function = graph_.function;
  const auto arrives_split = [](mlir::BlockArgument argument) {
    return !ArrivalOf(argument).value_or(Sharding()).replicated();
  };
  const auto is_split = [&](unsigned result) {
    const mlir::BlockArgument donor = DonorArgumentOf(function, result);
    return donor && BytesOf(donor) >= state.least_bytes && arrives_split(donor);
  };
  const auto may_be_split = [&](unsigned result) {
    const mlir::BlockArgument donor = DonorArgumentOf(function, result);
    return donor && BytesOf(donor) >= state.least_bytes && IsPlaceable(donor);
  };
  // Where splitting is forced, estimates may not overrule the axes.
  const bool follows_arrivals = options_.policy == ShardingPolicy::kAuto;
  return (follows_arrivals &&
          llvm::any_of(function.getArguments(), arrives_split)) ||
         llvm::any_of(llvm::seq(function.getNumResults()), is_split) ||
         (state.scope == StateCriteria::kUpdated &&
          options_.mesh.sizes[kDeviceAxis] > 1 &&
          llvm::any_of(llvm::seq(function.getNumResults()), may_be_split));
}

std::optional<Proposal> Planner::AroundHugeTensors(
    const Proposal& proposal) const {
  Strategy strategy = proposal.strategy;
  strategy.most_gathered_bytes = SpareBytes(proposal) / kHugeTensorsInMemory;
  bool has_huge = false;
  // The axis along which such a tensor is split is worth following through the
  // ops that use it, as a vocabulary is through the logits and the loss.
  for (mlir::Value argument : proposal.plan.body().getArguments()) {
    const Split split =
        proposal.plan.yielded.lookup(argument).sharding.innermost();
    if (!split || BytesOf(argument) <= strategy.most_gathered_bytes) continue;
    has_huge = true;
    const int64_t axis = graph_.axes_of.at(argument)[split.dim];
    if (!llvm::is_contained(strategy.axes, axis) &&
        DividesEvenly(graph_.axes[axis].pieces, options_.mesh.size()))
      strategy.axes.push_back(axis);
  }
  if (!has_huge || SpareBytes(proposal) == 0) return std::nullopt;
  return Propose(std::move(strategy));
}

int64_t Planner::SpareBytes(const Proposal& proposal) const {
  return static_cast<int64_t>(std::max(
      static_cast<double>(options_.memory_budget) - proposal.held_bytes, 0.0));
}

int64_t Planner::FrugalBucketBytes(const Proposal& proposal) const {
  return std::min(options_.bucket_bytes,
                  SpareBytes(proposal) / kBucketsInMemory);
}

std::string Planner::Describe(const Proposal& proposal) const {
  const Estimate& estimate = proposal.estimate;
  const auto traffic = [&](Transfer::Kind kind, std::string_view name) {
    const auto [count, bytes] = estimate.traffic[kind];
    return absl::StrFormat("%d %s(s) of %.0f bytes", count, name, bytes);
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
std::string Planner::DescribeSpeeds() const {
  const DeviceSpeeds& speeds = options_.device.speeds;
  std::string text = absl::StrFormat(
      "%.4g operations and %.4g bytes of memory a second, and all-reduces of "
      "%.4g bytes a second after %.4g s",
      speeds.flops_per_second, speeds.memory_bytes_per_second,
      speeds.collective_bytes_per_second, speeds.collective_latency_seconds);
  if (options_.mesh.sizes[kHostAxis] > 1 &&
      speeds.network_bytes_per_second > 0) {
    absl::StrAppendFormat(&text, ", or between hosts %.4g after %.4g s",
                          speeds.network_bytes_per_second,
                          speeds.network_latency_seconds);
  }
  for (const auto& [type, rate] :
       {std::pair("TF32", speeds.tf32_flops_per_second),
        std::pair("float16", speeds.f16_flops_per_second),
        std::pair("bfloat16", speeds.bf16_flops_per_second),
        std::pair("float64", speeds.f64_flops_per_second)}) {
    if (rate > 0) absl::StrAppendFormat(&text, "; %s dots at %.4g", type, rate);
  }
  return text;
}

}  // namespace tarry::sharding
