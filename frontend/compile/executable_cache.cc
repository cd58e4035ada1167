#include "frontend/compile/executable_cache.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "frontend/compile/splittable_arrays.h"
#include "support/recompute.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

constexpr size_t kMaxEntries = 1024;
constexpr size_t kMaxPlans = 8;
// About 100 MB of executables. The latest few stay whatever their size.
constexpr int64_t kMaxStepsHeld = 1 << 17;
constexpr size_t kMinEntries = 64;
constexpr int64_t kLeastRunsWithheld = 8;

// Whether the arguments that `plan` splits may still be split.
bool CanSplitAgain(const Plan& plan, const Graph& graph,
                   const DeviceMesh& mesh) {
  for (size_t i = 0; i < plan.splittable.size(); ++i) {
    if (plan.settled[i] != plan.arrived[i] &&
        !IsSplittable(*graph.arguments[i], mesh)) {
      return false;
    }
  }
  return true;
}

}  // namespace

ExecutableCache::ExecutableCache(const Settings& settings, Journal& journal,
                                 Scope scope)
    : settings_(settings),
      scope_(scope),
      policy_(settings),
      compiler_(settings, journal) {}

int64_t ExecutableCache::StorableBytesOn(const proto::Target& target) const {
  const bool splits = settings_.sharding != proto::Options::NEVER;
  return StorableBytes(target.hardware().memory_bytes() *
                       (splits ? DeviceCountOn(target) : 1));
}

void ExecutableCache::NoteRun(const proto::Target& target, const Graph& graph,
                              const RunContext& context) {
  Entry& entry = Touch(graph.key);
  if (entry.history.runs == 0) {
    entry.cause = graph.padding
                      ? Cause{"it was padded, to serve a range of sizes"}
                      : recompile_causes_.Explain(graph, context.site);
  } else if (!entry.plans.empty()) {
    entry.cause = {};
  }
  if (entry.history.runs == 0 && scope_ == Scope::kAllDevices)
    entry.prefers_one_device = PrefersOneDevice(graph, target, settings_);
  // A GPU can vectorise only at known offsets. So there the first run assumes
  // that its offsets are constants, at the risk of compiling again.
  const bool guess_offsets = target.hardware().kind() == proto::Hardware::CUDA;
  OptimizePolicy::Change change =
      policy_.NoteRun(entry.history, graph, context, guess_offsets);
  // Folding changes the last bits, and what is invariant depends on the past.
  const bool must_repeat_bits =
      graph.deterministic || context.must_match_peers ||
      (scope_ == Scope::kAllDevices && target.topology().hosts() > 1);
  // A stopgap reads its step's batch, which must not pass for a weight.
  if (!context.is_stopgap &&
      entry.invariants.NoteRun(graph, /*may_guess=*/!must_repeat_bits)) {
    change.cause = "its weights changed more or less often than expected";
    change.invalidates |= policy_.Waits(entry.history, graph, context);
    entry.is_stale = true;
    entry.task = nullptr;
  }
  if (change.invalidates) DropOptimized(entry);
  if (change.invalidates || entry.history.optimized_because.empty())
    entry.task = nullptr;
  if (!change.cause.empty()) entry.cause = {change.cause};
  if (entry.history.runs > entry.withheld_until)
    entry.overhead.withheld_bytes = 0;
}

bool ExecutableCache::IsOptimized(const Graph& graph) {
  return Touch(graph.key).history.optimized();
}

void ExecutableCache::Optimize(const Graph& graph, std::string_view because) {
  Entry& entry = Touch(graph.key);
  if (!entry.history.optimized()) entry.history.OptimizeAtOnce(because);
  if (entry.is_stale) DropOptimized(entry);
}

void ExecutableCache::NoteUnfusedOverflow(const Graph& graph) {
  if (!may_optimize()) return;
  Optimize(graph, "unfused it would not fit in memory");
  Touch(graph.key).history.has_run_unfused = false;
}

bool ExecutableCache::SpreadIfSqueezed(const Graph& graph, const Plan& plan) {
  Entry& entry = Touch(graph.key);
  if (!entry.prefers_one_device || !plan.splittable.empty() ||
      !plan.is_squeezed())
    return false;
  entry.prefers_one_device = false;
  entry.task = nullptr;
  DropIf(entry, [](const Plan&) { return true; });
  entry.cause = {"it did not fit one device"};
  return true;
}

PlanPtr ExecutableCache::Find(const proto::Target& target, const Graph& graph,
                              bool is_strict,
                              absl::FunctionRef<bool(const Plan&)> fits) {
  const Entry& entry = Touch(graph.key);
  if (entry.plans.empty()) return nullptr;
  const Placements placements = PlacementsOf(graph, target);
  const auto takes_arguments = [&](const Plan& plan) {
    return placements.arguments == plan.arrived
               ? CanSplitAgain(plan, graph, placements.mesh)
               : !is_strict && placements.arguments == plan.settled;
  };
  const auto budget_of = [](const Plan& plan) {
    return plan.budget == 0 ? INT64_MAX : plan.budget;
  };
  PlanPtr best;
  for (const PlanPtr& plan : entry.plans) {
    if (plan->optimized == entry.history.optimized() &&
        (!best || budget_of(*plan) >= budget_of(*best)) && fits(*plan) &&
        takes_arguments(*plan)) {
      best = plan;
    }
  }
  return best;
}

absl::StatusOr<PlanPtr> ExecutableCache::Get(Session& session,
                                             runtime::Client& client,
                                             const Graph& graph,
                                             const CutSite& site,
                                             const Room& room) {
  Entry& entry = Touch(graph.key);
  auto& plans = entry.plans;
  Plan wanted =
      Specify(client.target(), graph, entry, room, entry.history.optimized());
  const auto found = std::ranges::find(
      plans, wanted.id, [](const PlanPtr& plan) { return plan->id; });
  if (found != plans.end()) {
    std::rotate(found, found + 1, plans.end());
    return plans.back();
  }

  if (wanted.optimized) entry.task = nullptr;
  PlanRequest request =
      RequestFor(client.target(), graph, entry, site, std::move(wanted));
  entry.cause = {};
  ASSIGN_OR_RETURN(PlanPtr plan, compiler_.Compile(session, client, graph,
                                                   std::move(request)));
  Add(entry, plan);
  return plan;
}

bool ExecutableCache::CanStartOptimizing(const Graph& graph) {
  const Entry& entry = Touch(graph.key);
  const bool is_due = entry.history.in_background ||
                      (entry.is_stale && entry.history.optimized());
  return is_due && !entry.task && compiler_.has_room();
}

void ExecutableCache::StartOptimizing(const proto::Target& target,
                                      const Graph& graph, const CutSite& site,
                                      const Room& room) {
  Entry& entry = Touch(graph.key);
  Plan wanted = Specify(target, graph, entry, room, /*optimized=*/true);
  wanted.offered_budget = room.budget;
  entry.task = compiler_.Start(
      graph, RequestFor(target, graph, entry, site, std::move(wanted)));
}

void ExecutableCache::FinishOptimizing(runtime::Client& client,
                                       const Graph& graph) {
  Entry& entry = Touch(graph.key);
  if (!entry.task || !PlanCompiler::HasEnded(*entry.task)) return;
  const absl::StatusOr<PlanPtr> plan =
      compiler_.Finish(client, graph, *std::exchange(entry.task, nullptr));
  // After a failure `Get` compiles the graph again, and reports the error.
  entry.history.in_background = false;
  DropOptimized(entry);
  if (plan.ok()) Add(entry, *plan);
}

std::shared_ptr<runtime::Event> ExecutableCache::StopOptimizing() {
  for (Entry& entry : entries_) entry.task = nullptr;
  return compiler_.AfterTasks();
}

void ExecutableCache::Add(Entry& entry, PlanPtr plan) {
  if (plan->optimized) {
    DropIf(entry, [](const Plan& other) { return !other.optimized; });
    entry.invariants.NoteCompiled(*plan);
  }
  if (entry.plans.size() == kMaxPlans) {
    const uint64_t oldest = entry.plans[0]->id;
    DropIf(entry, [&](const Plan& other) { return other.id == oldest; });
  }
  steps_held_ += plan->steps;
  while (steps_held_ > kMaxStepsHeld && entries_.size() > kMinEntries) {
    EvictOldest();
  }
  entry.plans.push_back(std::move(plan));
}

const Plan* ExecutableCache::LatestPlanOf(const Graph& graph) const {
  const auto found = index_.find(graph.key);
  if (found == index_.end() || found->second->plans.empty()) return nullptr;
  return found->second->plans.back().get();
}

Overhead ExecutableCache::OverheadOf(const Graph& graph) {
  Entry& entry = Touch(graph.key);
  int64_t& workspace = entry.overhead.workspace_bytes;
  for (const PlanPtr& plan : entry.plans) {
    if (plan->budget > 0)
      workspace = std::max(workspace, plan->workspace_bytes());
  }
  return entry.overhead;
}

void ExecutableCache::Withhold(const Graph& graph, int64_t bytes) {
  Entry& entry = Touch(graph.key);
  entry.overhead.withheld_bytes = bytes;
  entry.withheld_until = 2 * entry.history.runs + kLeastRunsWithheld;
}

Placements ExecutableCache::PlacementsOf(const Graph& graph,
                                         const proto::Target& target) const {
  if (scope_ == Scope::kOneDevice)
    return Placements::Alone(graph, target, settings_);
  const auto found = index_.find(graph.key);
  return Placements::OnAllDevices(
      graph, target, settings_,
      found != index_.end() && found->second->prefers_one_device);
}

ExecutableCache::Entry& ExecutableCache::Touch(const Fingerprint& key) {
  if (!entries_.empty() && entries_.front().key == key) return entries_.front();
  if (const auto found = index_.find(key); found != index_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    return entries_.front();
  }
  if (entries_.size() == kMaxEntries) EvictOldest();
  entries_.push_front({.key = key});
  index_[key] = entries_.begin();
  return entries_.front();
}

void ExecutableCache::EvictOldest() {
  DropIf(entries_.back(), [](const Plan&) { return true; });
  index_.erase(entries_.back().key);
  entries_.pop_back();
}

void ExecutableCache::DropOptimized(Entry& entry) {
  DropIf(entry, [](const Plan& plan) { return plan.optimized; });
  entry.is_stale = false;
}

void ExecutableCache::DropIf(Entry& entry,
                             absl::FunctionRef<bool(const Plan&)> test) {
  std::erase_if(entry.plans, [&](const PlanPtr& plan) {
    if (!test(*plan)) return false;
    steps_held_ -= plan->steps;
    return true;
  });
}

Plan ExecutableCache::Specify(const proto::Target& target, const Graph& graph,
                              const Entry& entry, const Room& room,
                              bool optimized) const {
  Placements placements = PlacementsOf(graph, target);
  Plan plan = {.optimized = optimized,
               .budget = room.budget,
               .limit_bytes = room.limit_bytes,
               .other_bytes = room.other_bytes,
               .arrived = std::move(placements.arguments)};
  if (plan.budget > 0 && DeviceCountOn(target) > 1 && !graph.padding &&
      placements.mesh.size() > 1 &&
      settings_.sharding != proto::Options::NEVER) {
    for (const Value* argument : graph.arguments)
      plan.splittable.push_back(IsSplittable(*argument, placements.mesh));
  }
  Hasher id;
  id.Add(plan.budget, placements.mesh.size(),
         plan.optimized ? std::ssize(entry.history.constant_offsets) : -1);
  for (const bool is_splittable : plan.splittable) id.Add(is_splittable);
  for (size_t i = 0; placements.mesh.size() > 1 && i < plan.arrived.size();
       ++i) {
    id.Add(plan.arrived[i].has_value());
    for (const Split split : plan.arrived[i].value_or(Sharding()).splits)
      id.Add(split.dim, split.unit);
  }
  plan.id = id.Finish().first | 1;
  return plan;
}

Cause ExecutableCache::CauseOf(const Entry& entry, const Plan& wanted) {
  if (!entry.cause.kind.empty()) return entry.cause;
  if (entry.plans.empty()) return {"it had failed to compile"};
  for (const PlanPtr& plan : std::views::reverse(entry.plans)) {
    if (plan->arrived != wanted.arrived && plan->settled != wanted.arrived)
      continue;
    // `CompilationRecord::optimized_because` has the reason.
    if (plan->optimized != wanted.optimized) return {};
    return {plan->budget != 0 && wanted.budget > plan->budget
                ? "more memory had become free"
                : "its plan did not fit the memory that was left"};
  }
  return {"its inputs lay differently on the devices"};
}

PlanRequest ExecutableCache::RequestFor(const proto::Target& target,
                                        const Graph& graph, Entry& entry,
                                        const CutSite& site, Plan plan) {
  PlanRequest request = {.placements = PlacementsOf(graph, target),
                         .site = site,
                         .record = {.cause = CauseOf(entry, plan)}};
  const DeviceMesh& mesh = request.placements.mesh;
  const bool is_narrowed = mesh.size() < DeviceCountOn(target);
  request.target = scope_ == Scope::kOneDevice || is_narrowed
                       ? LocalTarget(target, mesh)
                       : target;
  if (is_narrowed) {
    request.record.notes = {
        "Nothing is split: it fits one device, and a split would not be "
        "faster."};
  }
  proto::Options& options = request.options = target.options();
  options.set_unfused(!plan.optimized);
  options.set_sharding(settings_.sharding);
  options.set_replicate_results(graph.replicate_results ||
                                scope_ != Scope::kAllDevices);
  options.set_deterministic(graph.deterministic);
  options.set_memory_budget(plan.budget);
  if (plan.optimized) {
    options.set_resized(policy_.IsResized(graph));
    request.invariant = entry.invariants.Guess();
    request.constant_offsets = entry.history.constant_offsets;
    request.record.optimized_because = entry.history.optimized_because;
  }
  request.plan = std::move(plan);
  return request;
}

}  // namespace tarry::frontend
