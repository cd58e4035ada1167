#include "frontend/execute/executor.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "frontend/diagnostics/discarded.h"
#include "frontend/diagnostics/profile.h"
#include "frontend/record/kept_expressions.h"
#include "frontend/record/view.h"
#include "runtime/client/lending.h"
#include "runtime/format/executable.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

// One runs while the next is queued and a third is being recorded.
constexpr size_t kMaxLaunched = 2;
// A download of this much more than was asked for costs less than a graph.
constexpr int64_t kSpareDownloadBytes = int64_t{1} << 20;

bool IsCheapOnHost(const View& view) {
  const int64_t present = BytesOf(view.storage.content->type);
  return view.EndByte() <= present &&
         (present - kSpareDownloadBytes) / 2 <= BytesOf(view.type());
}

}  // namespace

absl::Status Executor::Start(Session& session) {
  RETURN_IF_ERROR(session.status());
  if (!started()) RETURN_IF_ERROR(provider_.AwaitPeers(session));
  if (started()) return absl::OkStatus();  // Perhaps by another thread.
  ASSIGN_OR_RETURN(const Settings settings, Settings::FromEnvironment());
  ASSIGN_OR_RETURN(auto client, provider_.OpenClient(session));
  session.NoteDevicesStarted();
  recorder_.cut_policy.SetMemory(client->target().hardware().memory_bytes(),
                                 MeshOf(client->target()).size());
  devices_ =
      std::make_unique<DeviceContext>(std::move(client), settings, journal_);
  recovery_.SetDevices(devices_.get());
  early_launcher_.SetRuntime(devices_->client->early_launch());
  SetCoordinator(provider_.MakeCoordinator(*this));
  return absl::OkStatus();
}

void Executor::SetCoordinator(std::unique_ptr<Coordinator> coordinator) {
  observes_calls_ = coordinator->observes_calls();
  devices_->previous_coordinator =
      std::exchange(devices_->coordinator, std::move(coordinator));
}

absl::Status Executor::Stop(Session& session) {
  RETURN_IF_ERROR(FreeHeadStart(session));
  RETURN_IF_ERROR(Drain(session));
  RETURN_IF_ERROR(session.Wait(runtime::EmptyCaches(*devices_->client)));
  RETURN_IF_ERROR(StopOptimizing(session));
  // Another thread may have launched more during that wait.
  RETURN_IF_ERROR(Drain(session));
  observes_calls_ = false;
  early_launcher_.SetRuntime(nullptr);
  recovery_.SetDevices(nullptr);
  stopped_devices_ = std::move(devices_);
  return absl::OkStatus();
}

absl::Status Executor::StopOptimizing(Session& session) {
  return started() ? session.Wait(devices_->cache.StopOptimizing())
                   : absl::OkStatus();
}

void Executor::Shutdown() {
  observes_calls_ = false;
  recovery_.Shutdown();
  early_launcher_.SetRuntime(nullptr);
  devices_.reset();
  stopped_devices_.reset();
}

// --- As a sink. ---

absl::Status Executor::NoteUpload(Session& session, const tarry_view&,
                                  const ValuePtr& value, const void* data,
                                  std::optional<int64_t> part_dim) {
  coordinator().NoteUpload(session, *value, data, part_dim);
  return absl::OkStatus();
}

absl::Status Executor::Cut(Session& session, CutReason reason) {
  Tape& tape = recorder_.tape;
  std::vector<Hold> discarded;
  bool deferred = false;
  if (started()) RETURN_IF_ERROR(activations_.Settle(session, reason));
  if (tape.size() > 0) {
    Job job = {.context = {.site = {reason, session.SourceLine()}}};
    RETURN_IF_ERROR(Start(session));
    ASSIGN_OR_RETURN(const bool approved,
                     coordinator().ApproveCut(session, job));
    if (!approved) return Launch(session);
    const CutSite& site = job.context.site;
    journal_.NoteCut(site);
    if (session.profile()) session.profile()->NoteCut(site);
    if (IsTimed(session, reason))
      discarded =
          HoldDiscardedResults(tape, coordinator().memory().storable_bytes / 2);
    recovery_.predictor().Examine(tape);
    const bool is_guessed = early_launcher_.has_head_start();
    early_launcher_.NoteCut(tape, reason);
    reason == CutReason::kStep ? tape.EndStep() : KeepValuesRead();
    if (tape.expands()) KeepLargeValues(site);
    deferred = activations_.Defer(job, is_guessed);
    Submit(tape.Cut(), std::move(job));
  }
  recorder_.cut_policy.NoteCut(reason);
  // The processes of a mesh store every value that any of them has chosen to.
  // Which those are must be agreed before the others are recorded again.
  return deferred && observes_calls_ ? Drain(session) : Launch(session);
}

bool Executor::IsTimed(Session& session, CutReason reason) const {
  // The processes of a mesh must make equal graphs, whichever are timed.
  if (observes_calls_) return false;
  if (session.profile() &&
      session.profile()->IsReadBy(Profile::Reader::kTimeline))
    return true;
  if (!timed_at_) return false;
  if (reason == CutReason::kSync) return timed_at_ == EndOfTape();
  return reason != CutReason::kRead && reason != CutReason::kStep;
}

void Executor::KeepValuesRead() {
  for (const auto& [value, position] : recorder_.tape.reads()) {
    if (!value->pending() || !value->bytes_read) continue;
    value->array =
        devices_->client->Upload(value->type, value->bytes_read.get())
            .value_or(nullptr);
  }
}

void Executor::KeepLargeValues(const CutSite& site) {
  const Tape& tape = recorder_.tape;
  const auto [storable, used_bytes] = coordinator().memory();
  // The memory in use differs from run to run.
  const int64_t used = tape.deterministic() ? 0 : used_bytes;
  // Values are stored by choice only until half of the memory is in use.
  const int64_t room = storable - std::max<int64_t>(used - storable / 2, 0);
  for (const std::string& note : KeepExpressions(tape, storable, room)) {
    journal_.NoteGraph(site, note);
  }
}

absl::Status Executor::EndStep(Session& session, int64_t update) {
  Tape& tape = recorder_.tape;
  if (tape.size() > 0) RETURN_IF_ERROR(Start(session));
  if (started()) recovery_.NoteUpdate({update, tape.Advance(), ThisThread()});
  absl::Status status = recorder_.Cut(session, CutReason::kStep);
  // An interrupted step has been submitted all the same.
  recovery_.CountStep();
  if (!status.ok() || !started()) return status;
  if (recovery_.predictor().step_may_fail()) RETURN_IF_ERROR(Drain(session));
  RETURN_IF_ERROR(ReportOwnRollback(session));
  recovery_.predictor().NoteOutcome(/*failed=*/false);
  int64_t oldest = tape.begin();
  for (const auto* jobs : {&launched_, &waiting_}) {
    for (const Job& job : *jobs) oldest = std::min(oldest, job.tape->begin());
  }
  recovery_.CommitUpdates(oldest);
  return recovery_.TakeMissedError();
}

absl::Status Executor::Read(Session& session, const tarry_view& source,
                            void* data) {
  const View view(source);
  Tape& tape = recorder_.tape;
  RETURN_IF_ERROR(recovery_.TakeMissedError());
  // Cutting first keeps a large value as an expression, which stays valid even
  // if there is no memory to read it.
  if (tape.expands() && IsKeepable(view.type())) {
    RETURN_IF_ERROR(recorder_.Cut(session, CutReason::kRead));
  }
  while (view.storage.content) {
    RETURN_IF_ERROR(Start(session));
    const bool on_host = IsCheapOnHost(view);
    const Hold value(tape.Rematerialize(on_host ? view.storage.content.get()
                                                : frontend::Read(tape, view)));
    value->must_exist = true;
    ASSIGN_OR_RETURN(const HostBytes bytes,
                     coordinator().Fetch(session, *value.get()));
    early_launcher_.NoteRead();
    if (bytes && on_host) {
      CopyStrided(view, BytesOf(view.dtype), bytes.get(),
                  static_cast<std::byte*>(data));
    } else if (bytes) {
      std::memcpy(data, bytes.get(), BytesOf(value->type));
    }
    if (bytes) return absl::OkStatus();
    RETURN_IF_ERROR(Drain(session));
    // A value that was recorded for this read alone would only fail again.
    if (value->fault) return Report(session, value->fault);
  }
  std::memset(data, 0, BytesOf(view.type()));
  return absl::OkStatus();
}

absl::StatusOr<HostBytes> Executor::Download(Session& session,
                                             const Value& value) {
  const runtime::Client::Download download =
      devices_->client->StartDownload(value.array);
  RETURN_IF_ERROR(session.Wait(download.event));
  RETURN_IF_ERROR(download.event->status());
  return download.data;
}

// --- The queue of jobs. ---

void Executor::LaunchEarly(Session& session) {
  const Tape& tape = recorder_.tape;
  if (!early_launcher_.HasStageFor(tape) || session.profile() ||
      recovery_.is_rolling_back() || !waiting_.empty() || RetireCommitted()) {
    return;
  }
  if (!early_launcher_.has_head_start() && !launched_.empty()) {
    if (launched_.size() >= kMaxLaunched || launched_.back().runs_alone())
      return;
    // Had the program waited for that job, they would be free by now.
    FreeDeadResults(launched_.back().graph, tape);
  }
  early_launcher_.LaunchStages(tape);
}

absl::Status Executor::FreeHeadStart(Session& session) {
  std::shared_ptr<runtime::Event> freed = early_launcher_.GiveUp();
  return freed ? session.Wait(std::move(freed)) : absl::OkStatus();
}

void Executor::Submit(Tape tape, Job job) {
  job.tape = std::make_shared<Tape>(std::move(tape));
  job.context.step = recovery_.steps();
  waiting_.push_back(std::move(job));
}

absl::Status Executor::Await(Session& session, int64_t launch) {
  // Each wait lets other threads change the queue, so every turn starts afresh.
  while (started()) {
    if (auto busy = coordinator().busy()) {
      RETURN_IF_ERROR(session.Wait(std::move(busy)));
      continue;
    }
    Retire();
    if (waiting_.empty()) {
      if (launched_.empty() || launched_.front().launch > launch) break;
    } else if (HasRoom() && TryToLaunchNext(session)) {
      continue;
    } else if (launched_.empty()) {
      // Other threads may add jobs meanwhile, but `busy` keeps them from
      // removing any.
      RETURN_IF_ERROR(coordinator().Negotiate(session, waiting_.front()));
      continue;
    }
    awaited_ = launched_.front().launch;
    RETURN_IF_ERROR(session.Wait(launched_.front().event));
  }
  return absl::OkStatus();
}

absl::Status Executor::Drain(Session& session) {
  RETURN_IF_ERROR(Await(session, INT64_MAX));
  if (const PlanPtr plan = latest_plan_.lock()) plan->NoteAwaited();
  return absl::OkStatus();
}

absl::Status Executor::LaunchDependencies(Session& session,
                                          const Value& value) {
  std::optional<Tape> subgraph = recorder_.tape.SmallSubgraphFor(value);
  if (!subgraph) return absl::OkStatus();
  CutSite site = {CutReason::kRead, session.SourceLine()};
  journal_.NoteCut(site);
  Submit(*std::move(subgraph), {.context = {std::move(site)}});
  return Launch(session);
}

bool Executor::RetireCommitted() {
  for (; !launched_.empty(); launched_.pop_front()) {
    const auto& event = launched_.front().event;
    if (!event) continue;
    if (!event->Wait(absl::ZeroDuration())) return false;
    if (!event->status().ok()) return true;
    coordinator().NoteCommitted(launched_.front());
  }
  return false;
}

void Executor::Retire() {
  if (!RetireCommitted()) return;
  const std::shared_ptr<runtime::Event> failed = launched_.front().event;
  const absl::Status failure = failed->status();
  if (coordinator().DefersFailure(failure) &&
      awaited_ < launched_.front().launch)
    return;

  // The runtime has skipped the later jobs, so all are launched again.
  early_launcher_.GiveUp();
  devices_->client->Recover();
  if (!runtime::IsOutOfStep(failure)) recovery_.NoteInvalidation();
  for (; !launched_.empty(); launched_.pop_back()) {
    Job& job = launched_.back();
    for (const Graph::Result& result : job.graph.results)
      result.value->array = nullptr;
    job.event = nullptr;
    waiting_.push_front(std::move(job));
  }
  if (coordinator().ShouldRetry(waiting_, failure)) return;
  recovery_.Isolate(waiting_, coordinator(), failure, failed->failed_check());
}

bool Executor::HasRoom() const {
  return launched_.empty() ||
         (launched_.size() < kMaxLaunched && !launched_.back().runs_alone() &&
          !waiting_.front().runs_alone());
}

bool Executor::TryToLaunchNext(Session& session) {
  Job& job = waiting_.front();
  if (!recovery_.Prepare(job, !launched_.empty())) return false;
  job.graph = GraphOf(job);
  using enum Coordinator::Readiness;
  if (const auto readiness = coordinator().Prepare(job); readiness != kReady) {
    return readiness == kFaultsMarked;
  }
  job.launch = ++launches_;
  absl::StatusOr<runtime::Execution> execution =
      coordinator().Execute(session, job);
  early_launcher_.NoteLaunch(job, execution.ok() && execution->had_head_start);
  if (!execution.ok()) {
    recovery_.Isolate(waiting_, coordinator(), execution.status());
    return true;
  }
  for (size_t i = 0; i < job.graph.results.size(); ++i) {
    job.graph.results[i].value->array = std::move(execution->results[i]);
    job.graph.results[i].value->launch = job.launch;
  }
  job.event = std::move(execution->event);
  latest_plan_ = (job.padded ? job.padded->plan_state : job.plan_state).plan;
  launched_.push_back(std::move(job));
  waiting_.pop_front();
  if (std::optional<Job> next = coordinator().FollowUp(launched_.back())) {
    waiting_.push_front(*std::move(next));
  }
  return true;
}

Graph Executor::GraphOf(const Job& job) const {
  if (!job.subset.empty()) return PartialGraph(*job.tape, job.subset);
  std::vector<const Tape*> later = {&recorder_.tape};
  for (const Job& next : waiting_ | std::views::drop(1)) {
    later.push_back(next.tape.get());
  }
  return LiveGraph(*job.tape, later);
}

bool Executor::HasEnded(int64_t position) const {
  const auto is_due = [&](const Job& job) {
    const std::vector<TapeNode>& nodes = job.tape->nodes();
    return !nodes.empty() && nodes.front().point.position <= position;
  };
  return std::ranges::none_of(waiting_, is_due) &&
         std::ranges::none_of(launched_, [&](const Job& job) {
           return is_due(job) && job.event &&
                  !job.event->Wait(absl::ZeroDuration());
         });
}

bool Executor::AnyJob(absl::FunctionRef<bool(Job&)> test) {
  return std::ranges::any_of(launched_, test) ||
         std::ranges::any_of(waiting_, test);
}

std::shared_ptr<runtime::Timing> TimingOf(Session& session, const Job& job) {
  if (!session.profile()) return nullptr;
  return session.profile()->NoteExecution(*job.tape, job.graph);
}

// --- Reporting. ---

// NOLINTNEXTLINE(performance-unnecessary-value-param): it outlives its values.
absl::Status Executor::Report(Session& session, std::shared_ptr<Fault> fault) {
  // Whatever else the fault undoes is settled first, so it is raised only once.
  RETURN_IF_ERROR(recorder_.Cut(session, CutReason::kFailure));
  RETURN_IF_ERROR(Drain(session));
  return recovery_.Report(*fault, recorder_.tape);
}

absl::Status Executor::ReportOwnRollback(Session& session) {
  std::shared_ptr<Fault> fault = recovery_.OwnRollbackFault();
  return fault ? Report(session, std::move(fault)) : absl::OkStatus();
}

absl::Status Executor::CutAndReport(Session& session, CutReason reason) {
  RETURN_IF_ERROR(recorder_.Cut(session, reason));
  return ReportOwnRollback(session);
}

}  // namespace tarry::frontend
