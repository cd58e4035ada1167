#include "frontend/compile/executable_cache.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "codegen/compiler.h"
#include "frontend/compile/direct.h"
#include "frontend/compile/splittable_arrays.h"
#include "frontend/compile/to_mlir.h"
#include "frontend/diagnostics/memory_use.h"
#include "frontend/diagnostics/profile.h"
#include "support/recompute.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

constexpr size_t kMaxEntries = 1024;
constexpr size_t kMaxPlans = 8;
// About 100 MB of executables. The latest few stay whatever their size.
constexpr int64_t kMaxStepsHeld = 1 << 17;
constexpr size_t kMinEntries = 64;
constexpr int64_t kLeastRunsWithheld = 8;

std::string DescribeCompilation(const Graph& graph, const CutSite& site,
                                bool optimizes) {
  return absl::StrCat(optimizes ? "compiling and optimising " : "compiling ",
                      Counted(std::ssize(graph.nodes), "operation"),
                      site.source_line.empty() ? "" : " at ", site.source_line);
}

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
      journal_(journal),
      scope_(scope),
      policy_(settings.optimize) {}

ExecutableCache::~ExecutableCache() = default;

int64_t ExecutableCache::StorableBytesOn(const proto::Target& target) const {
  const bool splits = settings_.sharding != proto::Options::NEVER;
  return StorableBytes(target.hardware().memory_bytes() *
                       (splits ? DeviceCountOn(target) : 1));
}

int64_t ExecutableCache::kernels_compiled() const {
  return compiler_ ? compiler_->kernels_compiled() : 0;
}

void ExecutableCache::NoteRun(const proto::Target& target, const Graph& graph,
                              const RunContext& context) {
  Entry& entry = Touch(graph.key);
  entry.cause = entry.history.runs == 0
                    ? recompile_causes_.Explain(graph, context.site)
                    : Cause();
  // A GPU can vectorise only at known offsets. So there the first run assumes
  // that its offsets are constants, at the risk of compiling again.
  const bool guess_offsets = target.hardware().kind() == proto::Hardware::CUDA;
  const OptimizePolicy::Change change =
      policy_.NoteRun(entry.history, graph, context, guess_offsets);
  if (change.invalidates) DropIf(entry, [](const Plan&) { return true; });
  if (!change.cause.empty()) entry.cause = {change.cause};
  if (entry.history.runs > entry.withheld_until)
    entry.overhead.withheld_bytes = 0;
}

bool ExecutableCache::IsOptimized(const Graph& graph) {
  return Touch(graph.key).history.optimized();
}

void ExecutableCache::Optimize(const Graph& graph, std::string_view because) {
  OptimizePolicy::History& history = Touch(graph.key).history;
  if (!history.optimized()) history.optimized_because = because;
}

void ExecutableCache::NoteUnfusedOverflow(const Graph& graph) {
  if (!may_optimize()) return;
  Optimize(graph, "unfused it would not fit in memory");
  Touch(graph.key).history.has_run_unfused = false;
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
  Plan wanted = Specify(client.target(), graph, entry, room);
  const auto found = std::ranges::find(
      plans, wanted.id, [](const PlanPtr& plan) { return plan->id; });
  if (found != plans.end()) {
    std::rotate(found, found + 1, plans.end());
    return plans.back();
  }

  session.AllowBlocking();
  session.ShowProgress(DescribeCompilation(graph, site, wanted.optimized));
  const absl::Status compiled =
      Compile(session, client, graph, entry, site, wanted);
  session.ShowProgress("");
  RETURN_IF_ERROR(compiled);
  if (wanted.optimized)
    DropIf(entry, [](const Plan& plan) { return !plan.optimized; });
  if (plans.size() == kMaxPlans) {
    const uint64_t oldest = plans[0]->id;
    DropIf(entry, [&](const Plan& plan) { return plan.id == oldest; });
  }
  steps_held_ += wanted.steps;
  while (steps_held_ > kMaxStepsHeld && entries_.size() > kMinEntries) {
    EvictOldest();
  }
  return plans.emplace_back(std::make_shared<Plan>(std::move(wanted)));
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
  return scope_ == Scope::kAllDevices
             ? Placements::OnAllDevices(graph, target, settings_)
             : Placements::Alone(graph, target, settings_);
}

ExecutableCache::Entry& ExecutableCache::Touch(const Fingerprint& key) {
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

void ExecutableCache::DropIf(Entry& entry,
                             absl::FunctionRef<bool(const Plan&)> test) {
  std::erase_if(entry.plans, [&](const PlanPtr& plan) {
    if (!test(*plan)) return false;
    steps_held_ -= plan->steps;
    return true;
  });
}

Plan ExecutableCache::Specify(const proto::Target& target, const Graph& graph,
                              const Entry& entry, const Room& room) const {
  Placements placements = PlacementsOf(graph, target);
  Plan plan = {.optimized = entry.history.optimized(),
               .budget = room.budget,
               .limit_bytes = room.limit_bytes,
               .other_bytes = room.other_bytes,
               .arrived = std::move(placements.arguments)};
  if (plan.budget > 0 && DeviceCountOn(target) > 1 && !graph.padding &&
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

Cause ExecutableCache::CauseOf(Entry& entry, const Plan& wanted) {
  if (!entry.cause.kind.empty()) return std::exchange(entry.cause, {});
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

absl::StatusOr<Compilation> ExecutableCache::Lower(
    const proto::Target& whole_target, const Graph& graph, const Entry& entry,
    const Plan& plan) {
  const Placements placements = PlacementsOf(graph, whole_target);
  const proto::Target target = scope_ == Scope::kOneDevice
                                   ? LocalTarget(whole_target, placements.mesh)
                                   : whole_target;
  const bool optimize = plan.optimized;
  proto::Target with_options = target;
  proto::Options& options = *with_options.mutable_options();
  options.set_unfused(!optimize);
  options.set_sharding(settings_.sharding);
  options.set_replicate_results(graph.replicate_results ||
                                scope_ != Scope::kAllDevices);
  options.set_deterministic(graph.deterministic);
  options.set_memory_budget(plan.budget);
  std::span<const Graph::Offset> fixed;
  if (optimize) {
    fixed = entry.history.constant_offsets;
    options.set_resized(policy_.IsResized(graph));
  }
  // The direct path stores every value, and splits nothing.
  direct::Builder builder = compiler_->StartDirectly(target);
  const bool is_direct =
      !optimize && plan.budget == 0 && !graph.deterministic && !graph.padding &&
      MeshOf(target).size() == 1 && !graph.cost.expands &&
      graph.cost.largest_bytes < OptimizePolicy::kLargeValueBytes &&
      BuildDirectly(graph, builder);
  mlir::OwningOpRef<mlir::ModuleOp> module;
  if (!is_direct || !settings_.dump_dir.empty()) {
    compiler_->RenewContextIfWorn();
    ASSIGN_OR_RETURN(module,
                     BuildModule(graph, placements.arguments, fixed,
                                 compiler_->context(), placements.results));
    MarkSplittable(*module, plan.splittable);
  }
  return is_direct ? compiler_->Compile(std::move(builder), *module)
                   : compiler_->Compile(std::move(module), with_options);
}

absl::Status ExecutableCache::Compile(Session& session, runtime::Client& client,
                                      const Graph& graph, Entry& entry,
                                      const CutSite& site, Plan& plan) {
  const int64_t start = runtime::NowNanoseconds();
  const Profile::Range range(session.profile().get(), "tarry::compile");
  if (!compiler_) {
    compiler_ =
        std::make_unique<Compiler>(settings_.cache_dir, settings_.dump_dir);
  }
  ++graphs_compiled_;
  const int64_t kernels_before = kernels_compiled();
  Cause cause = CauseOf(entry, plan);
  ASSIGN_OR_RETURN(Compilation compilation,
                   Lower(client.target(), graph, entry, plan));
  for (const proto::Program& program : compilation.executable.programs()) {
    plan.steps += program.steps_size();
  }
  plan.forecast = std::move(compilation.forecast);
  plan.settled = plan.arrived;
  for (int i = 0; i < std::ssize(plan.splittable); ++i) {
    if (plan.splittable[i])
      plan.settled[i] = ShardingOf(compilation.executable.parameters(i));
  }
  ASSIGN_OR_RETURN(plan.executable,
                   client.Load(std::move(compilation.executable)));
  const absl::Duration time =
      absl::Nanoseconds(runtime::NowNanoseconds() - start);
  CompilationRecord record = {
      .cause = std::move(cause),
      .optimized_because = entry.history.optimized_because,
      .seconds = absl::ToDoubleSeconds(time),
      .kernels_compiled = kernels_compiled() - kernels_before,
      .operations = std::ssize(graph.nodes),
      .notes = std::move(compilation.notes)};
  Annotate(record, MemoryUseOf(graph, plan.forecast, plan.other_bytes,
                               plan.limit_bytes));
  if (session.profile())
    session.profile()->NoteCompilation(start, site, record);
  journal_.NoteCompilation(site, record);
  return absl::OkStatus();
}

}  // namespace tarry::frontend
