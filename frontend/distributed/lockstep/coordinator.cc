#include "frontend/distributed/lockstep/coordinator.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "frontend/distributed/lockstep/value_hash.h"
#include "frontend/execute/alone.h"
#include "support/status.h"

namespace tarry::frontend::lockstep {
namespace {

// If the vote fails on a graph that was just agreed, the processes have
// compiled it differently. One more try fixes that.
constexpr int kMaxFailedAgreements = 2;

// What is evaluated locally stays on the tape, and may be evaluated again.
constexpr size_t kMostCalls = 16;
constexpr double kFewBytes = 1 << 20;

struct JobState {
  LocalWork local_work;
  bool vote_failed = false;   // In the job's last execution.
  bool negotiated = false;    // Since that execution.
  int failed_agreements = 0;  // Votes that failed directly after a negotiation.
  // Whether this process cannot choose a plan without the others.
  bool needs_plan = false;
  bool has_planned = false;  // Together, in any attempt.
  // The graph that was just planned together, and whether a plan was found.
  std::optional<Fingerprint> planned_graph;
  absl::Status plan_status;
};

int64_t LargestBytes(const Tape& tape) {
  int64_t largest = 0;
  for (const TapeNode& node : tape.nodes()) {
    largest = std::max(largest, node.function->cost.largest_bytes);
  }
  return largest;
}

// A failure of the mesh is left for `Prepare`, which marks the values that
// cannot be computed.
absl::Status OnlyInterruption(const absl::Status& status) {
  return absl::IsCancelled(status) ? status : absl::OkStatus();
}

bool Uses(const Graph& graph, std::string_view primitive) {
  return std::ranges::any_of(graph.nodes, [&](const TapeNode* node) {
    const std::vector<PrimitiveOp>& ops = node->function->ops;
    return std::ranges::find(ops, primitive, &PrimitiveOp::primitive) !=
           ops.end();
  });
}

// Whether `graph` is so cheap that one process should evaluate it without
// asking the others. With `always_split`, that holds only if it makes nothing
// larger than its arguments on the devices. On `mixed_devices`, it must call no
// library.
bool IsCheapLocalRead(const Graph& graph, bool always_split,
                      bool mixed_devices) {
  // A scatter may give other bits in each process.
  if (graph.nodes.size() > kMostCalls || Uses(graph, "place") ||
      Uses(graph, "scatter")) {
    return false;
  }
  const bool multiplies = Uses(graph, "dot") || Uses(graph, "convolution");
  if (mixed_devices && (multiplies || Uses(graph, "attention"))) return false;
  int64_t largest_placed = 0, largest_upload = 0;
  for (const Value* argument : graph.arguments) {
    if (!argument->array || SpansHosts(*argument)) return false;
    int64_t& largest =
        argument->array->sharding() ? largest_placed : largest_upload;
    largest = std::max(largest, BytesOf(argument->type));
  }
  if (!always_split && graph.cost.bytes <= kFewBytes &&
      largest_upload <= kFewBytes) {
    return true;
  }
  // Twice, for a conversion to a wider type.
  return largest_upload <= largest_placed &&
         graph.cost.largest_bytes <= 2 * std::max<int64_t>(largest_placed, 8) &&
         !multiplies;
}

// As `CloneGraph`, and marks the original values as `read_locally`.
ValuePtr CloneForLocalRead(const Graph& graph, const Tape& from, Tape& to) {
  for (const TapeNode* node : graph.nodes) {
    for (const ValuePtr& output : from.OutputsOf(*node)) {
      if (output) output->mesh.read_locally = true;
    }
  }
  return CloneGraph(graph, from, to);
}

// The whole array of `value`, as the argument of a local graph. An upload is
// copied, so that the graph does not place it. A split value must already have
// its `mesh.local_copy`.
absl::StatusOr<std::shared_ptr<runtime::Array>> WholeArray(
    runtime::Client& client, Value& value) {
  std::shared_ptr<runtime::Array>& whole = value.mesh.local_copy;
  if (value.array->sharding() && !SpansHosts(value)) {
    whole.reset();
    return value.array;
  }
  if (!whole) {
    ASSIGN_OR_RETURN(whole, client.Duplicate(*value.array));
  }
  return whole;
}

}  // namespace

absl::StatusOr<bool> LockstepCoordinator::ApproveCut(Session& session,
                                                     Job& job) {
  const Tape& tape = executor_.recorder().tape;
  const CutSite& site = job.context.site;
  const CutReason reason = site.reason;
  // A step is never taken alone, whatever its size.
  const bool fits_alone =
      reason == CutReason::kStep ||
      LargestBytes(tape) <=
          devices_.local_cache.StorableBytesOn(client_.target());
  protocol_.NoteArrival(recovery_.steps(), site, fits_alone);
  if (reason == CutReason::kStep || recovery_.is_rolling_back()) return true;
  if (reason == CutReason::kFailure) return false;
  const bool requested =
      reason == CutReason::kRead || reason == CutReason::kSync;
  if (!mesh_.status().ok()) {
    // The cut raises the failure. After that, what is left must stay readable.
    return !requested || !recovery_.has_reported_mesh_failure();
  }
  const auto was_read = [](const Value* value) {
    return value->mesh.read_locally;
  };
  if (reason == CutReason::kSync &&
      std::ranges::all_of(PendingValues(tape), was_read))
    return false;
  if (protocol_.IsKnownCommonCut(tape, site)) return true;

  RETURN_IF_ERROR(executor_.Drain(session));
  if (recovery_.is_rolling_back()) return true;
  const absl::StatusOr<Decision> decision =
      protocol_.ProposeCut(session, tape, site);
  RETURN_IF_ERROR(OnlyInterruption(decision.status()));
  if (!decision.ok() || *decision == Decision::kTogether) return true;
  if (*decision == Decision::kPostpone) {
    executor_.recorder().cut_policy.PostponeUntil(protocol_.postponed_size());
    return false;
  }
  if (requested) return false;
  if (*decision == Decision::kAhead) {
    RETURN_IF_ERROR(OnlyInterruption(protocol_.MakeWhole(
        session, LiveGraph(tape, {}).arguments, site.source_line)));
  }
  job.local = true;
  return true;
}

absl::StatusOr<HostBytes> LockstepCoordinator::Fetch(Session& session,
                                                     Value& value) {
  Tape& tape = executor_.recorder().tape;
  const int64_t invalidations = recovery_.invalidations();
  RETURN_IF_ERROR(executor_.Launch(session));
  Value* const wanted[] = {&value};
  // Built anew for each use, since other threads may record during a wait.
  const auto graph = [&] { return PartialGraph(tape, wanted); };
  const auto is_cheap = [&] {
    return mesh_.status().ok() &&
           IsCheapLocalRead(graph(), devices_.cache.always_splits(),
                            client_.target().topology().mixed());
  };
  if (recovery_.is_rolling_back() || (value.pending() && !is_cheap())) {
    RETURN_IF_ERROR(executor_.recorder().Cut(session, CutReason::kRead));
  }
  RETURN_IF_ERROR(executor_.Drain(session));
  if (value.pending()) tape.SpreadFaults();
  if (!value.fault && recovery_.invalidations() != invalidations)
    return nullptr;
  if (!value.pending()) return Download(session, value);

  value.must_exist = false;
  CutSite site = {CutReason::kRead, session.SourceLine()};
  RETURN_IF_ERROR(executor_.Drain(session));
  const absl::Status gathered =
      protocol_.MakeWhole(session, graph().arguments, site.source_line);
  if (absl::IsUnavailable(gathered))
    return ReportMeshFailure(session, gathered);
  RETURN_IF_ERROR(gathered);
  Tape copy;
  const Hold clone(CloneForLocalRead(graph(), tape, copy));
  executor_.Submit(std::move(copy),
                   {.context = {std::move(site)}, .local = true});
  RETURN_IF_ERROR(executor_.Drain(session));
  // If the copies did not fit, they must not crowd out the next step.
  if (clone->fault && value.pending()) DropLocalCopies(graph().arguments);
  return Download(session, *clone.get());
}

absl::StatusOr<HostBytes> LockstepCoordinator::Download(Session& session,
                                                        const Value& value) {
  if (value.fault) return executor_.Report(session, value.fault);
  if (!SpansHosts(value)) return executor_.Download(session, value);
  const std::string line = session.SourceLine();
  RETURN_IF_ERROR(executor_.Drain(session));
  absl::StatusOr<HostBytes> bytes = protocol_.Gather(session, value, line);
  if (!absl::IsUnavailable(bytes.status())) return bytes;
  return ReportMeshFailure(session, bytes.status());
}

absl::Status LockstepCoordinator::ReportMeshFailure(
    Session& session, const absl::Status& failure) {
  return executor_.Report(session,
                          std::make_shared<Fault>(failure, recovery_.steps()));
}

Coordinator::Readiness LockstepCoordinator::Prepare(Job& job) {
  auto& state = job.state<JobState>();
  state.local_work = {};
  if (job.local) return PrepareLocal(job);
  if (state.failed_agreements > kMaxFailedAgreements ||
      (state.vote_failed && !job.subset.empty())) {
    mesh_
        .Abort(absl::StrCat(mesh_.NameOf(mesh_.index()),
                            " cannot agree with the others on the graph at ",
                            job.context.site.source_line))
        .IgnoreError();
  }
  if (const absl::Status failure = mesh_.status(); !failure.ok()) {
    recovery_.FailResults(job, failure);
    job.local = job.graph.results.empty();
    return Readiness::kFaultsMarked;
  }
  if (state.vote_failed || state.needs_plan) return Readiness::kMustNegotiate;
  if (job.subset.empty()) {
    auto local_work = protocol_.ApplyKnownAgreement(*job.tape, job.graph);
    if (!local_work) return Readiness::kMustNegotiate;
    state.local_work = *std::move(local_work);
  }
  return job.graph.results.empty() ? Readiness::kReady : PreparePlan(job);
}

PlanSelector LockstepCoordinator::SelectorFor(Job& job) {
  job.context.is_in_mesh = true;
  job.context.must_match_peers =
      job.local ? protocol_.is_ahead()
                : job.state<JobState>().failed_agreements > 0;
  return {client_,
          job.local ? devices_.local_cache : devices_.cache,
          job.local ? nullptr : &devices_.splittable,
          job.graph,
          job.context,
          job.plan_state};
}

// The vote confirms a plan that a process has chosen by itself. But it comes
// too late to undo a split, and cannot find a budget that suits all.
Coordinator::Readiness LockstepCoordinator::PreparePlan(Job& job) {
  auto& state = job.state<JobState>();
  if (std::exchange(state.planned_graph, std::nullopt) == job.graph.key)
    return Readiness::kReady;
  state.plan_status = absl::OkStatus();
  const bool is_idle = IsIdle(executor_);
  // A part of a job has no sync point at which one process could ask for help.
  if (job.subset.empty() && state.failed_agreements == 0) {
    PlanSelector selector = SelectorFor(job);
    if (selector.SelectCached(is_idle)) return Readiness::kReady;
    if (selector.HasAmpleRoom()) {
      if (!devices_.cache.IsOptimized(job.graph)) return Readiness::kReady;
    } else if (is_idle && DropLocalCopies(job.graph.arguments) &&
               selector.SelectCached(is_idle)) {
      return Readiness::kReady;
    }
  }
  if (!is_idle) return Readiness::kMustNegotiate;
  // A negotiation starts from the process's own graph.
  state.needs_plan = true;
  return Readiness::kFaultsMarked;
}

// A process cannot compute by itself from a tensor of which it has only a
// shard. That is an error only if the result is read.
Coordinator::Readiness LockstepCoordinator::PrepareLocal(Job& job) {
  job.graph.DropUnreadDonors();
  const auto is_partial = [](const auto& value) {
    return value && SpansHosts(*value) && !value->mesh.local_copy;
  };
  if (std::ranges::none_of(job.graph.arguments, is_partial)) {
    if (job.graph.nodes.empty()) return Readiness::kReady;
    return PrepareAlone(executor_, SelectorFor(job));
  }
  for (const TapeNode* node : job.graph.nodes) {
    if (std::ranges::none_of(job.tape->InputsOf(*node), is_partial)) continue;
    const absl::Status error = absl::FailedPreconditionError(absl::StrCat(
        mesh_.NameOf(mesh_.index()), " alone ran ", job.tape->Describe(*node),
        " on a tensor that is split over the processes, and did not read "
        "the result before ",
        job.context.site.source_line, "; run it in all of them"));
    recovery_.FailCall(job, *node, error)->reported = true;
  }
  return Readiness::kFaultsMarked;
}

absl::Status LockstepCoordinator::Negotiate(Session& session, Job& job) {
  auto& state = job.state<JobState>();
  if (!job.subset.empty()) return PlanTogether(session, job);
  const absl::StatusOr<Protocol::Outcome> outcome = protocol_.Negotiate(
      session, *job.tape, job.context.site, job.graph, state.needs_plan);
  RETURN_IF_ERROR(OnlyInterruption(outcome.status()));
  state.vote_failed = state.needs_plan = false;
  state.negotiated = true;
  state.planned_graph.reset();
  if (!outcome.ok()) return absl::OkStatus();
  job.local = outcome->decision != Decision::kTogether;
  if (outcome->needs_plan) {
    protocol_.ApplyKnownAgreement(*job.tape, job.graph);
    return PlanTogether(session, job);
  }
  if (outcome->decision != Decision::kAhead) return absl::OkStatus();
  return OnlyInterruption(protocol_.MakeWhole(session, job.graph.arguments,
                                              job.context.site.source_line));
}

absl::Status LockstepCoordinator::PlanTogether(Session& session, Job& job) {
  auto& state = job.state<JobState>();
  state.needs_plan = false;
  if (job.graph.results.empty()) return absl::OkStatus();
  // A vote has failed only because another process needed this.
  if (!std::exchange(state.has_planned, true)) state.failed_agreements = 0;
  state.plan_status = protocol_.PlanTogether(session, SelectorFor(job));
  if (mesh_.status().ok()) state.planned_graph = job.graph.key;
  return OnlyInterruption(state.plan_status);
}

absl::StatusOr<runtime::Execution> LockstepCoordinator::Execute(
    Session& session, Job& job) {
  Graph& graph = job.graph;
  if (graph.nodes.empty() && job.local) return runtime::Execution();
  if (graph.results.empty()) return protocol_.ExecuteEmpty();
  std::vector<std::shared_ptr<runtime::Array>> arguments;
  arguments.reserve(graph.arguments.size());
  for (Value* argument : graph.arguments) {
    arguments.push_back(argument->array);
    if (!job.local) continue;
    ASSIGN_OR_RETURN(arguments.back(), WholeArray(client_, *argument));
  }
  const auto& state = job.state<JobState>();
  const PlanPtr& plan = job.plan_state.plan;
  if (job.local) {
    // Only now do the arguments have the arrays that are passed.
    Peers none;
    RETURN_IF_ERROR(SelectorFor(job).Select(session, none));
  } else {
    RETURN_IF_ERROR(state.plan_status);
    if (!plan) RETURN_IF_ERROR(SelectorFor(job).SelectUnfused(session));
  }
  runtime::ExecuteOptions options = {.preserved = state.local_work.preserved,
                                     .timing = TimingOf(session, job)};
  if (!job.local) options.fingerprint = FingerprintOf(graph) + plan->id;
  ASSIGN_OR_RETURN(runtime::Execution execution,
                   client_.Execute(plan->executable, std::move(arguments),
                                   std::move(graph.scalars), options));
  if (!job.local) devices_.splittable.Note(graph, execution.results);
  return execution;
}

std::optional<Job> LockstepCoordinator::FollowUp(Job& job) {
  const std::vector<Value*>& results = job.state<JobState>().local_work.results;
  if (results.empty()) return std::nullopt;
  return Job{job.tape, job.context, results, /*local=*/true};
}

// All processes must come upon a fault at the same point of their program.
bool LockstepCoordinator::DefersFailure(const absl::Status& failure) const {
  return !runtime::IsOutOfStep(failure) && mesh_.status().ok();
}

bool LockstepCoordinator::ShouldRetry(std::deque<Job>& waiting,
                                      const absl::Status& failure) {
  // A job that is launched again gets a new follow-up.
  for (size_t i = waiting.size(); i-- > 1;) {
    if (waiting[i].local && !waiting[i - 1].local &&
        waiting[i].tape == waiting[i - 1].tape) {
      waiting.erase(waiting.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  Job& job = waiting.front();
  auto& state = job.state<JobState>();
  state.vote_failed = runtime::IsOutOfStep(failure);
  if (std::exchange(state.negotiated, false) && state.vote_failed)
    ++state.failed_agreements;
  if (state.vote_failed || (!job.local && !mesh_.status().ok())) return true;
  return absl::IsResourceExhausted(failure) && SelectorFor(job).PrepareRetry();
}

}  // namespace tarry::frontend::lockstep
