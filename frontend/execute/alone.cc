#include "frontend/execute/alone.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "frontend/bounds/padding.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

// The masks of so small a graph cost less than compiling it for a new size.
constexpr int64_t kFewOps = 32;

}  // namespace

bool IsIdle(Executor& executor) {
  return !executor.AnyJob([](const Job& job) { return job.event != nullptr; });
}

Coordinator::Readiness PrepareAlone(Executor& executor, PlanSelector selector) {
  const bool is_idle = IsIdle(executor);
  return selector.SelectCached(is_idle) || is_idle || selector.HasAmpleRoom()
             ? Coordinator::Readiness::kReady
             : Coordinator::Readiness::kMustNegotiate;
}

SplittableArrays* AloneCoordinator::splittable() const {
  return cache_.DeviceCountOn(client_.target()) > 1
             ? &executor_.devices().splittable
             : nullptr;
}

PlanSelector AloneCoordinator::SelectorFor(Job& job) const {
  return {client_,   cache_,      splittable(),
          job.graph, job.context, job.plan_state};
}

PlanSelector AloneCoordinator::SelectorFor(Job::Padded& padded) const {
  // The exact graph needs less memory, so nothing is split for this one.
  return {client_,      cache_,         nullptr,
          padded.graph, padded.context, padded.plan_state};
}

Coordinator::Memory AloneCoordinator::memory() const {
  return {
      cache_.StorableBytesOn(client_.target()),
      client_.counters().used_bytes * cache_.DeviceCountOn(client_.target())};
}

bool AloneCoordinator::IsShortOfMemory(int64_t upload_bytes) const {
  const runtime::Counters memory = client_.counters();
  return memory.peak_bytes + memory.used_bytes + upload_bytes >
         memory.limit_bytes;
}

absl::StatusOr<bool> AloneCoordinator::MakeRoom(Session& session,
                                                int64_t upload_bytes) {
  if (splittable() == nullptr) return false;
  session.AllowBlocking();
  const int64_t lack = splittable()->LackFor(upload_bytes);
  Peers none;
  return splittable()->Split({lack, lack}, /*spared=*/{}, none);
}

absl::StatusOr<HostBytes> AloneCoordinator::Fetch(Session& session,
                                                  Value& value) {
  const Recovery& recovery = executor_.recovery();
  const int64_t invalidations = recovery.invalidations();
  EarlyLauncher& early = executor_.early_launcher();
  const auto is_sound = [&] {
    return !value.fault && !recovery.is_rolling_back() &&
           recovery.invalidations() == invalidations;
  };
  if (value.pending() && value.bytes_read && is_sound())
    return value.bytes_read;
  if (value.pending())
    RETURN_IF_ERROR(executor_.LaunchDependencies(session, value));
  if (value.pending() && is_sound() &&
      early.SparesCut(executor_.recorder().tape, value)) {
    ASSIGN_OR_RETURN(HostBytes bytes, ReadInStep(session, value));
    if (bytes && is_sound()) return value.bytes_read = std::move(bytes);
  }
  if (value.pending() || recovery.is_rolling_back()) {
    RETURN_IF_ERROR(executor_.recorder().Cut(session, CutReason::kRead));
  }
  if (value.fault) return executor_.Report(session, value.fault);
  if (recovery.invalidations() != invalidations) return nullptr;
  if (const auto preview = early.PreviewOf(value)) {
    ASSIGN_OR_RETURN(HostBytes bytes,
                     AwaitPreview(session, *preview, value.launch - 1));
    if (recovery.invalidations() != invalidations) return nullptr;
    if (bytes) return value.bytes_read ? value.bytes_read : bytes;
  }
  // Queued behind the execution, so that one wait serves for both.
  const runtime::Client::Download download = client_.StartDownload(value.array);
  RETURN_IF_ERROR(session.Wait(download.event));
  RETURN_IF_ERROR(executor_.Await(session, value.launch));
  if (recovery.invalidations() != invalidations) return nullptr;
  RETURN_IF_ERROR(download.event->status());
  return value.bytes_read ? value.bytes_read : download.data;
}

absl::StatusOr<HostBytes> AloneCoordinator::ReadInStep(Session& session,
                                                       Value& value) {
  Tape& tape = executor_.recorder().tape;
  tape.NoteRead(value);
  executor_.LaunchEarly(session);
  const auto preview = executor_.early_launcher().PreviewInStep(tape, value);
  if (!preview) return ReadOnSide(session, value);
  return AwaitPreview(session, *preview, INT64_MAX);
}

absl::StatusOr<HostBytes> AloneCoordinator::ReadOnSide(Session& session,
                                                       Value& value) {
  CutSite site = {CutReason::kRead, session.SourceLine()};
  // Another thread may have cut the tape meanwhile.
  if (value.tape != executor_.recorder().tape.id() || !value.pending())
    return nullptr;
  executor_.early_launcher().GiveUp();
  Value* const wanted[] = {&value};
  const Tape& tape = executor_.recorder().tape;
  Tape copy;
  const Hold clone(CloneGraph(PartialGraph(tape, wanted), tape, copy));
  executor_.Submit(std::move(copy),
                   {.context = {.site = std::move(site), .is_stopgap = true}});
  RETURN_IF_ERROR(executor_.Drain(session));
  if (clone->fault) return nullptr;
  return executor_.Download(session, *clone.get());
}

absl::StatusOr<HostBytes> AloneCoordinator::AwaitPreview(
    Session& session, const runtime::Client::Download& preview,
    int64_t launch) {
  RETURN_IF_ERROR(session.Wait(preview.event));
  RETURN_IF_ERROR(executor_.Await(session, launch));
  if (!preview.event->status().ok()) return nullptr;
  ++executor_.early_launcher().counters().early_reads;
  return preview.data;
}

std::optional<Job::Padded> AloneCoordinator::PaddedFor(Job& job) {
  job.context.has_stand_in = false;
  if (!may_pad() || !job.may_pad || !job.subset.empty()) return std::nullopt;
  std::optional<PaddingPolicy::Choice> choice = padding_policy_.Choose(
      job.graph, [&] { return cache_.IsOptimized(job.graph); });
  if (!choice) return std::nullopt;
  Job::Padded padded = {*std::move(choice), job.context};
  // An exact graph would copy the cache that the padded one extends in place.
  if (padded.graph.padding->appends) return padded;
  // Sizes that come back get plans of their own. Until then the padded graph
  // stands in, if it is the faster.
  if (padded.repeats && job.graph.cost.ops > kFewOps &&
      !cache_.IsOptimized(padded.graph)) {
    return std::nullopt;
  }
  job.context.has_stand_in = true;
  if (SelectorFor(job).RunsOptimized()) return std::nullopt;
  return padded;
}

Coordinator::Readiness AloneCoordinator::Prepare(Job& job) {
  if (job.graph.nodes.empty()) return Readiness::kReady;
  job.padded = PaddedFor(job);
  return PrepareAlone(executor_,
                      job.padded ? SelectorFor(*job.padded) : SelectorFor(job));
}

bool AloneCoordinator::ShouldRetry(std::deque<Job>& waiting,
                                   const absl::Status& failure) {
  Job& job = waiting.front();
  const bool lacks_memory = absl::IsResourceExhausted(failure);
  if (!job.padded) return lacks_memory && SelectorFor(job).PrepareRetry();
  if (lacks_memory) padding_policy_.Forbid(job.padded->graph);
  job.may_pad = false;
  return true;
}

absl::StatusOr<runtime::Execution> AloneCoordinator::Run(
    Session& session, Job& job, runtime::ExecuteOptions options) {
  Graph& graph = job.graph;
  if (graph.nodes.empty()) return runtime::Execution();
  if (job.padded) {
    absl::StatusOr<runtime::Execution> execution =
        RunPadded(session, job, options);
    if (execution.ok()) return execution;
    padding_policy_.Forbid(job.padded->graph);
    job.padded.reset();
    job.context.has_stand_in = false;
    job.plan_state.plan = nullptr;
  }
  if (!job.plan_state.plan) {
    Peers none;
    RETURN_IF_ERROR(SelectorFor(job).Select(session, none));
  }
  const Plan& plan = *job.plan_state.plan;
  options.stages = executor_.early_launcher().Learn(job, plan.executable);
  return Submit(session, job, graph, plan, std::move(options));
}

absl::StatusOr<runtime::Execution> AloneCoordinator::RunPadded(
    Session& session, Job& job, runtime::ExecuteOptions options) {
  Job::Padded& padded = *job.padded;
  if (!padded.plan_state.plan) {
    session.AllowBlocking();
    RETURN_IF_ERROR(JoinPaddedArguments(client_, padded.graph));
    Peers none;
    RETURN_IF_ERROR(SelectorFor(padded).Select(session, none));
  }
  const Plan& plan = *padded.plan_state.plan;
  Graph& graph = padded.graph;
  auto& types = options.result_types.emplace();
  for (const Graph::Result& result : graph.results) {
    // An argument that is extended in place must be spared if it is still read.
    const int donor = plan.DonorOf(static_cast<int>(types.size()));
    if (donor >= 0 && result.donor < 0 &&
        (!std::ranges::binary_search(graph.spent_arguments, donor) ||
         graph.arguments[donor]->array->is_lent())) {
      options.preserved.push_back(donor);
    }
    types.push_back(result.value->type);
  }
  return Submit(session, job, graph, plan, std::move(options));
}

absl::StatusOr<runtime::Execution> AloneCoordinator::Submit(
    Session& session, Job& job, Graph& graph, const Plan& plan,
    runtime::ExecuteOptions options) {
  std::vector<std::shared_ptr<runtime::Array>> arguments;
  arguments.reserve(graph.arguments.size());
  for (const Value* argument : graph.arguments)
    arguments.push_back(argument->array);
  options.timing = TimingOf(session, job);
  ASSIGN_OR_RETURN(runtime::Execution execution,
                   client_.Execute(plan.executable, std::move(arguments),
                                   std::move(graph.scalars), options));
  if (splittable()) splittable()->Note(graph, execution.results);
  return execution;
}

}  // namespace tarry::frontend
