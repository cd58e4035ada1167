#include "frontend/compile/plan_selector.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/device/device.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

// A squeezed graph is compiled again once its budget has grown by a quarter.
constexpr int64_t kGrowthShare = 4;
// The first retry only measures again. Each later one withholds a sixteenth of
// the plan that failed, and its budget leaves a margin beside that.
constexpr int kMostRetries = 4;
constexpr int64_t kRetryShare = 16;
// Until a GPU has said what it has free, a graph may count on this share.
constexpr int64_t kUnmeasuredShare = 16;

}  // namespace

PlanSelector::PlanSelector(runtime::Client& client, ExecutableCache& cache,
                           SplittableArrays* others, const Graph& graph,
                           RunContext& context, PlanState& state)
    : client_(client),
      cache_(cache),
      others_(others),
      graph_(graph),
      context_(context),
      state_(state) {
  const Fingerprint run =
      Hasher()
          .Add(graph.key, context.short_of_memory, context.must_match_peers)
          .Finish();
  if (std::exchange(state.counted_run, run) == run) return;
  cache.NoteRun(client.target(), graph, context);
  cache.FinishOptimizing(client, graph);
}

bool PlanSelector::RunsOptimized() {
  if (cache_.CanStartOptimizing(graph_)) {
    if (HasAmpleRoom()) {
      cache_.StartOptimizing(client_.target(), graph_, context_.site,
                             Measure());
    } else if (!context_.has_stand_in) {
      cache_.Optimize(graph_, "it repeats");
    }
  }
  return cache_.IsOptimized(graph_);
}

Room PlanSelector::Measure() const {
  int64_t argument_bytes = 0;
  for (const Value* argument : graph_.arguments)
    argument_bytes += cache_.ArrayOf(*argument).resident_bytes();
  return RoomFor(client_.memory(), argument_bytes, cache_.OverheadOf(graph_),
                 graph_.deterministic);
}

PlanPtr PlanSelector::FindCached(const Room& room) const {
  // Such a graph's plan must not depend on which were compiled before.
  const bool is_strict = graph_.deterministic || context_.must_match_peers;
  const auto fits = [&](const Plan& plan) {
    if (plan.peak_bytes() + plan.workspace_bytes() > room.usable_bytes)
      return false;
    return !graph_.deterministic || plan.offered_budget == room.budget ||
           (!plan.is_squeezed() && plan.peak_bytes() <= room.budget);
  };
  PlanPtr plan = cache_.Find(client_.target(), graph_, is_strict, fits);
  const bool has_outgrown =
      plan && plan->is_squeezed() &&
      room.budget - plan->offered_budget > plan->offered_budget / kGrowthShare;
  return has_outgrown ? nullptr : plan;
}

bool PlanSelector::SelectCached(bool is_idle) {
  RunsOptimized();
  PlanPtr plan = FindCached(Measure());
  const bool is_ready =
      plan && (is_idle || !plan->is_squeezed()) &&
      (plan->arrived == plan->settled ||
       cache_.PlacementsOf(graph_, client_.target()).arguments ==
           plan->settled);
  state_.plan = is_ready ? std::move(plan) : nullptr;
  return is_ready;
}

bool PlanSelector::HasAmpleRoom() const {
  const int64_t share = client_.memory().is_measured ? 1 : kUnmeasuredShare;
  return state_.retries == 0 &&
         MostBytesOf(graph_) * static_cast<double>(share) <=
             static_cast<double>(Measure().budget);
}

absl::Status PlanSelector::Select(Session& session, Peers& peers) {
  state_.plan = nullptr;
  session.AllowBlocking();
  // A device that cannot answer fails the execution too, in all processes.
  if (!HasAmpleRoom()) client_.MeasureFreeMemory().IgnoreError();
  ASSIGN_OR_RETURN(PlanPtr plan, Search(session, peers));
  RETURN_IF_ERROR(SplitArguments(*plan, peers));
  state_.plan = std::move(plan);
  return absl::OkStatus();
}

absl::Status PlanSelector::SelectUnfused(Session& session) {
  Room room = Measure();
  room.budget = 0;
  ASSIGN_OR_RETURN(state_.plan,
                   cache_.Get(session, client_, graph_, context_.site, room));
  return absl::OkStatus();
}

// Every branch depends on agreed terms alone, so all processes take the same.
absl::StatusOr<PlanPtr> PlanSelector::Search(Session& session, Peers& peers) {
  bool needs_budget = false, has_differed = false, has_split = false;
  while (true) {
    const Room own = Measure();
    PlanPtr cached = FindCached(own);
    ASSIGN_OR_RETURN(const Terms terms,
                     peers.Agree({.plan = cached ? cached->id : 0,
                                  .optimized = cache_.IsOptimized(graph_),
                                  .room = own}));
    if (terms.plan != 0) return cached;
    if (terms.optimized)
      cache_.Optimize(graph_, "some process of the mesh has optimised it");

    Room room = terms.room;
    if (!terms.optimized && !needs_budget) room.budget = 0;
    absl::StatusOr<PlanPtr> compiled =
        cache_.Get(session, client_, graph_, context_.site, room);
    PlanPtr plan = compiled.value_or(nullptr);
    ASSIGN_OR_RETURN(const Terms outcome,
                     peers.Agree(plan ? Terms{plan->id, plan->peak_bytes(),
                                              plan->workspace_bytes()}
                                      : Terms{.failed = true}));
    RETURN_IF_ERROR(compiled.status());
    if (outcome.failed)
      return absl::InternalError("another process could not compile the graph");
    if (outcome.plan == 0) {
      if (std::exchange(has_differed, true))
        return absl::InternalError("the processes compile a graph differently");
      context_.must_match_peers = true;
      cache_.NoteRun(client_.target(), graph_, context_);
      continue;
    }

    plan->offered_budget = own.budget;
    const int64_t needed = outcome.peak_bytes + outcome.workspace_bytes;
    if (room.budget == 0) {
      if (needed <= room.usable_bytes) return plan;
      cache_.NoteUnfusedOverflow(graph_);
      needs_budget = true;
      continue;
    }
    if (cache_.SpreadIfSqueezed(graph_, *plan)) continue;
    const int64_t excess = outcome.peak_bytes - room.budget;
    if (excess <= 0) return plan;
    if (peers.DropSpareArrays()) continue;
    const int64_t lack = needed - room.bytes();
    if (others_ != nullptr && !std::exchange(has_split, true)) {
      ASSIGN_OR_RETURN(const bool made_room,
                       others_->Split({lack > 0 ? lack : excess, excess},
                                      graph_.arguments, peers));
      if (made_room) continue;
    }
    // The margin is only a precaution.
    if (lack <= 0) return plan;
    absl::Status error = OutOfMemory(room, needed);
    if (outcome.workspace_bytes == 0) return error;
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%s; that is by the smallest plan, with %d bytes of workspace for the "
        "libraries",
        error.message(), outcome.workspace_bytes));
  }
}

absl::Status PlanSelector::SplitArguments(const Plan& plan, Peers& peers) {
  for (size_t i = 0; i < graph_.arguments.size(); ++i) {
    const Value& argument = *graph_.arguments[i];
    if (plan.settled[i] == plan.arrived[i] ||
        plan.settled[i] == argument.array->sharding()) {
      continue;
    }
    RETURN_IF_ERROR(peers.Reshard(client_, argument.mesh.hash, argument.array,
                                  *plan.settled[i]));
  }
  return absl::OkStatus();
}

absl::Status PlanSelector::OutOfMemory(const Room& room,
                                       int64_t needed_bytes) const {
  const runtime::Client::Memory memory = client_.memory();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "out of memory on %s: %d bytes are needed, %d are in use, and %s %d",
      client_.first_device().name(), needed_bytes, room.other_bytes,
      room.limit_bytes < memory.total.bytes
          ? "the memory available is"
          : "the limit (TARRY_MEMORY_LIMIT) is",
      room.limit_bytes));
}

bool PlanSelector::PrepareRetry() {
  client_.MeasureFreeMemory().IgnoreError();
  const PlanPtr plan = std::exchange(state_.plan, nullptr);
  // An unfused graph is optimised first, which `Recovery` sees to.
  if (!plan || (!plan->optimized && cache_.may_optimize()) ||
      ++state_.retries > kMostRetries) {
    return false;
  }
  const int64_t needed = plan->peak_bytes() + plan->workspace_bytes();
  const Room room = Measure();
  // What other programs take must not change a deterministic graph's plan.
  if (state_.retries > 1 && needed <= room.usable_bytes &&
      !graph_.deterministic) {
    cache_.Withhold(graph_, room.bytes() - (needed - needed / kRetryShare));
  }
  return true;
}

}  // namespace tarry::frontend
