#include "frontend/engine.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "frontend/keeper.h"
#include "frontend/window.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

// A download of this much more than was asked for costs less than a graph.
constexpr int64_t kSpareDownloadBytes = int64_t{1} << 20;

bool IsCheapOnHost(const View& view) {
  const int64_t present = BytesOf(view.storage.content->type);
  return view.EndByte() <= present &&
         (present - kSpareDownloadBytes) / 2 <= BytesOf(view.type());
}

}  // namespace

absl::Status Engine::Start(Session& session) {
  RETURN_IF_ERROR(session.status());
  const bool in_mesh = membership_.mesh() != nullptr;
  if (in_mesh && !executor_) RETURN_IF_ERROR(membership_.AwaitOthers(session));
  if (executor_) return absl::OkStatus();
  ASSIGN_OR_RETURN(cache_, ExecutableCache::Create(journal_));
  ASSIGN_OR_RETURN(const auto options,
                   in_mesh ? membership_.options()
                           : runtime::ClientOptions::FromEnvironment());
  session.AllowBlocking();
  ASSIGN_OR_RETURN(client_, runtime::Client::Create(options));
  session.NoteDevicesStarted();
  cut_policy_.SetMemory(client_->target().memory_bytes());
  if (device_names_.empty()) device_names_ = client_->device_names();
  executor_ = std::make_unique<Executor>(*client_, *cache_, journal_, tape_);
  return in_mesh ? StartLockstep() : absl::OkStatus();
}

absl::Status Engine::Record(Session& session, const FunctionPtr& function,
                            const tarry_view* inputs,
                            const tarry_scalar* scalars,
                            const tarry_view* outputs) {
  const bool cut = cut_policy_.CutBeforeCall(*function, tape_.size());
  if (lockstep_ ? lockstep_->ShouldCut(cut, tape_.size()) : cut) {
    RETURN_IF_ERROR(CutAndReport(session, CutReason::kLength));
  }
  const bool novel = lockstep_ && lockstep_->IsNovel(*function);
  const bool may_fail = function->has_check || function->is_large;
  std::string line;
  if (Profile* const profile = session.profile().get()) {
    profile->NoteCall();
    line = session.SourceLine(profile->source_line());
  } else if (may_fail || novel || capture_) {
    line = session.SourceLine();
  }
  tape_.Advance();
  if (capture_) {
    RETURN_IF_ERROR(capture_->NoteCall(*function, inputs, outputs, line));
  }
  return frontend::Record(tape_, function, inputs, scalars, outputs,
                          std::move(line));
}

absl::Status Engine::Resize(Storage& storage, int64_t bytes) {
  if (bytes < 0) return absl::InvalidArgumentError("a size is negative");
  if (capture_) RETURN_IF_ERROR(capture_->NoteWrite(storage, ""));
  tape_.Advance();
  frontend::Resize(tape_, storage, bytes);
  return absl::OkStatus();
}

absl::Status Engine::Upload(Session& session, const tarry_view& target,
                            const void* data, std::optional<int64_t> part_dim) {
  RETURN_IF_ERROR(CheckView(target, Access::kWrite));
  const View view(target);
  if (view.empty()) return absl::OkStatus();
  const Type type = view.type();
  if (part_dim && agenda_) {
    return absl::FailedPreconditionError("a rank's tensors have no parts");
  }
  if (cut_policy_.CutBeforeUpload(type, tape_.size())) {
    RETURN_IF_ERROR(CutAndReport(session, CutReason::kUploads));
  }
  RETURN_IF_ERROR(Start(session));
  auto value = std::make_shared<Value>(type);
  ASSIGN_OR_RETURN(value->array, UploadArray(session, type, data, part_dim));
  // The processes of a mesh have different parts, but must all forecast alike.
  if (!part_dim) value->extremes = ExtremesOf(type, data);
  if (lockstep_) {
    const std::string line = session.SourceLine();
    lockstep_->NoteUpload(*value,
                          part_dim ? lockstep_->NameParts(type, *part_dim)
                                   : lockstep::NameOfData(type, data),
                          line);
  }
  if (const std::string line = capture_ ? session.SourceLine() : ""; capture_) {
    RETURN_IF_ERROR(capture_->NoteUpload(target, value, line));
  }
  cut_policy_.NoteUpload(type, tape_.size());
  tape_.Advance();
  Write(tape_, view, std::move(value));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<runtime::Array>> Engine::UploadArray(
    Session& session, const Type& type, const void* data,
    std::optional<int64_t> part_dim) {
  const auto upload = [&] {
    return part_dim ? client_->UploadPart(type, *part_dim, data)
                    : client_->Upload(type, data);
  };
  // It must not take the room that a queued execution is about to need. The
  // processes of a mesh, whose figures differ, must wait at the same places.
  if (const runtime::Counters memory = client_->counters();
      !lockstep_ && memory.peak_bytes + memory.used_bytes + BytesOf(type) >
                        memory.limit_bytes) {
    RETURN_IF_ERROR(executor_->Drain(session));
  }
  auto array = upload();
  for (const bool cut : {false, true}) {
    if (!absl::IsResourceExhausted(array.status())) break;
    if (cut) RETURN_IF_ERROR(Cut(session, CutReason::kUploads));
    RETURN_IF_ERROR(executor_->Drain(session));
    RETURN_IF_ERROR(ReportOwnRollback(session));
    array = upload();
  }
  if (absl::IsResourceExhausted(array.status())) {
    return WithSteps(array.status(), steps_);
  }
  return array;
}

absl::Status Engine::Download(Session& session, const tarry_view& source,
                              void* data) {
  RETURN_IF_ERROR(CheckView(source, Access::kRead));
  const View view(source);
  if (view.empty()) return absl::OkStatus();
  if (capture_) return DownloadCaptured(session, source, data);
  RETURN_IF_ERROR(TakeMissedError());
  // If a large value does not fit, it is still good as an expression.
  if (tape_.expands() && IsKeepable(view.type())) {
    RETURN_IF_ERROR(Cut(session, CutReason::kRead));
  }
  while (view.storage.content) {
    RETURN_IF_ERROR(Start(session));
    const bool on_host = IsCheapOnHost(view);
    const Hold value(
        tape_.Recall(on_host ? view.storage.content.get() : Read(tape_, view)));
    ASSIGN_OR_RETURN(const auto bytes, lockstep_
                                           ? FetchInMesh(session, *value.get())
                                           : Fetch(session, *value.get()));
    if (bytes && on_host) {
      CopyStrided(view, WidthOf(view.dtype), bytes.get(),
                  static_cast<std::byte*>(data));
    } else if (bytes) {
      std::memcpy(data, bytes.get(), BytesOf(value->type));
    }
    if (bytes) return absl::OkStatus();
    RETURN_IF_ERROR(executor_->Drain(session));
    // Recorded for this read alone, it would only fail in the same way again.
    if (value->fault) return Report(session, value->fault);
  }
  std::memset(data, 0, BytesOf(view.type()));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const std::byte>> Engine::Fetch(Session& session,
                                                               Value& value) {
  value.must_exist = true;
  const int64_t setbacks = executor_->setbacks();
  if (value.pending()) RETURN_IF_ERROR(TryAside(session, value));
  if (value.pending() || executor_->rollback()) {
    RETURN_IF_ERROR(Cut(session, CutReason::kRead));
  }
  if (value.fault) return Report(session, value.fault);
  if (executor_->setbacks() != setbacks) return nullptr;
  // Queued behind the execution, so that one wait serves for both.
  const runtime::Client::Download download =
      client_->StartDownload(value.array);
  RETURN_IF_ERROR(session.Wait(download.event));
  RETURN_IF_ERROR(executor_->Await(session, value.launch));
  if (executor_->setbacks() != setbacks) return nullptr;
  RETURN_IF_ERROR(download.event->status());
  return download.data;
}

absl::Status Engine::TryAside(Session& session, const Value& value) {
  std::optional<Tape> slice = tape_.SmallSliceFor(value);
  if (!slice) return absl::OkStatus();
  CutSite site = {CutReason::kRead, session.SourceLine()};
  journal_.NoteCut(site);
  executor_->Submit(*std::move(slice), std::move(site), steps_);
  return executor_->Launch(session);
}

void Engine::KeepLargeValues(const CutSite& site) {
  const int64_t storable_bytes =
      (agenda_ ? own_cache_ : cache_)->StorableBytesOn(client_->target());
  // Storing by choice stops at half of the memory.
  // What is in use differs between processes, which must all decide alike, and
  // from run to run.
  const int64_t devices = agenda_ ? 1 : client_->target().device_count();
  const int64_t used = lockstep_ || tape_.deterministic()
                           ? 0
                           : client_->counters().used_bytes * devices;
  const int64_t room =
      storable_bytes - std::max<int64_t>(used - storable_bytes / 2, 0);
  for (std::string& note : KeepExpressions(tape_, storable_bytes, room)) {
    journal_.NoteGraph(site, std::move(note));
  }
}

absl::Status Engine::Cut(Session& session, CutReason reason) {
  if (capture_) return absl::OkStatus();
  if (tape_.size() > 0) {
    CutSite site = {reason, session.SourceLine()};
    RETURN_IF_ERROR(Start(session));
    Course course = Course::kCut;
    if (lockstep_) {
      ASSIGN_OR_RETURN(course, Approach(session, site));
      if (course == Course::kKeep) return executor_->Launch(session);
      lockstep_->NoteCut();
    }
    journal_.NoteCut(site);
    if (session.profile()) session.profile()->NoteCut(site);
    forecast_.Examine(tape_);
    if (reason == CutReason::kStep) tape_.EndStep();
    if (tape_.expands()) KeepLargeValues(site);
    executor_->Submit(
        tape_.Cut(), std::move(site), steps_, course == Course::kCutAlone,
        agenda_ ? agenda_->TakeClearances() : ranks::Clearances());
  }
  cut_policy_.NoteCut(reason);
  return executor_ ? executor_->Launch(session) : absl::OkStatus();
}

absl::Status Engine::CutAndReport(Session& session, CutReason reason) {
  RETURN_IF_ERROR(Cut(session, reason));
  return ReportOwnRollback(session);
}

absl::Status Engine::ReportOwnRollback(Session& session) {
  if (!executor_) return absl::OkStatus();
  const std::optional<Rollback>& rollback = executor_->rollback();
  return rollback && rollback->StartOf(ThisThread())
             ? Report(session, rollback->fault())
             : absl::OkStatus();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it outlives its values.
absl::Status Engine::Report(Session& session, std::shared_ptr<Fault> fault) {
  // Whatever else the fault undoes is settled first, so it is raised only once.
  RETURN_IF_ERROR(Cut(session, CutReason::kFailure));
  RETURN_IF_ERROR(executor_->Drain(session));
  std::optional<Rollback>& pending = executor_->rollback();
  if (pending) {
    // Other threads may have recorded more during the wait.
    tape_.SpreadFaults();
    pending->Revoke(tape_, executor_->steps());
  }
  failure_points_.clear();
  if (!fault->reported && fault->origin) {
    failure_points_.push_back(*fault->origin);
  }
  executor_->NoteReported(*fault);
  mesh_failure_reported_ |= absl::IsUnavailable(fault->status);
  missed_errors_.erase(ThisThread());
  forecast_.NoteOutcome(/*failed=*/true);
  if (!pending) return WithSteps(fault->status, fault->completed_steps);

  Rollback rollback = *std::exchange(pending, std::nullopt);
  rollback.Restore();
  const int64_t undone_before = std::ssize(undone_updates_);
  for (const auto& [point, cause] : rollback.starts()) {
    executor_->NoteReported(*cause);
    executor_->steps().UndoFrom(point, undone_updates_);
    failure_points_.push_back(point);
  }
  const int64_t undone = std::ssize(undone_updates_) - undone_before;
  steps_ -= undone;
  if (undone > 1) forecast_.NoteLateFailure();
  const auto error_of = [&](const Fault& cause) {
    return WithSteps(
        {cause.status.code(),
         absl::StrCat(cause.status.message(),
                      "; tensors that were written in place since then have "
                      "their earlier values back")},
        steps_);
  };
  for (const auto& [point, cause] : rollback.starts()) {
    if (point.thread == ThisThread()) continue;
    missed_errors_[point.thread] = error_of(*cause);
  }
  return error_of(*fault);
}

absl::Status Engine::TakeMissedError() {
  if (missed_errors_.empty()) return absl::OkStatus();
  auto missed = missed_errors_.extract(ThisThread());
  return missed ? std::move(missed.mapped()) : absl::OkStatus();
}

absl::Status Engine::Sync(Session& session, bool wait) {
  RETURN_IF_ERROR(CutAndReport(session, CutReason::kSync));
  if (wait && executor_) {
    RETURN_IF_ERROR(executor_->Drain(session));
    const std::optional<Rollback>& rollback = executor_->rollback();
    auto fault = rollback ? rollback->fault() : executor_->UnreportedFault();
    if (fault) return Report(session, std::move(fault));
  }
  return TakeMissedError();
}

absl::Status Engine::MarkStep(Session& session, int64_t update) {
  if (capture_) return absl::OkStatus();
  if (tape_.size() > 0) RETURN_IF_ERROR(Start(session));
  if (executor_) {
    executor_->steps().Add({update, tape_.Advance(), ThisThread()});
  }
  absl::Status status = Cut(session, CutReason::kStep);
  // An interrupted step has been submitted all the same.
  ++steps_;
  if (!status.ok() || !executor_) return status;
  if (forecast_.step_may_fail()) RETURN_IF_ERROR(executor_->Drain(session));
  RETURN_IF_ERROR(ReportOwnRollback(session));
  forecast_.NoteOutcome(/*failed=*/false);
  executor_->CommitSteps();
  return TakeMissedError();
}

absl::StatusOr<bool> Engine::Query(Session& session, int64_t position) {
  if (!tape_.nodes().empty() &&
      tape_.nodes().front().point.position <= position) {
    RETURN_IF_ERROR(CutAndReport(session, CutReason::kSync));
  }
  if (!executor_) return true;
  RETURN_IF_ERROR(executor_->Launch(session));
  return executor_->HasEnded(position);
}

int64_t Engine::OldestOpenUpdate() {
  int64_t oldest = INT64_MAX;
  for (const int64_t update : undone_updates_) {
    oldest = std::min(oldest, update);
  }
  if (!executor_) return oldest;
  for (const StepLog::Update& update : executor_->steps().updates()) {
    oldest = std::min(oldest, update.begin);
  }
  return oldest;
}

int64_t Engine::TakeUndoneUpdate() {
  if (undone_updates_.empty()) return 0;
  const auto latest = std::ranges::max_element(undone_updates_);
  const int64_t update = *latest;
  undone_updates_.erase(latest);
  return update;
}

tarry_fate Engine::FateOf(const Storage& storage) const {
  if (!storage.content) return TARRY_FATE_SOUND;
  if (const auto& fault = storage.content->fault; fault && fault->reported) {
    return TARRY_FATE_FAILED;
  }
  return std::ranges::any_of(
             failure_points_,
             [&](Point failure) {
               return storage.created.thread == failure.thread &&
                      storage.created.position >= failure.position;
             })
             ? TARRY_FATE_AFTER_FAILURE
             : TARRY_FATE_SOUND;
}

absl::Status Engine::MarkRound(Session& session) {
  if (!cut_policy_.CutAfterRound()) return absl::OkStatus();
  return CutAndReport(session, CutReason::kRound);
}

absl::StatusOr<std::span<const std::string>> Engine::DeviceNames(
    Session& session) {
  if (device_names_.empty() && membership_.mesh() != nullptr) {
    device_names_ = membership_.options().DeviceNames();
  }
  if (device_names_.empty()) RETURN_IF_ERROR(Start(session));
  return device_names_;
}

int64_t Engine::Compiled(int64_t (ExecutableCache::*count)() const) const {
  return (*cache_.*count)() + (own_cache_ ? (*own_cache_.*count)() : 0);
}

absl::StatusOr<tarry_metrics> Engine::Metrics(Session& session) {
  if (!executor_) return tarry_metrics{};
  RETURN_IF_ERROR(executor_->Drain(session));
  const runtime::Counters counters = client_->counters();
  return tarry_metrics{
      .graphs_compiled =
          Compiled(&ExecutableCache::graphs_compiled) - graphs_at_reset_,
      .kernels_compiled =
          Compiled(&ExecutableCache::kernels_compiled) - kernels_at_reset_,
      .executions = counters.executions,
      .kernel_launches = counters.kernel_launches,
      .library_calls = counters.library_calls,
      .collectives = counters.collectives,
      .peak_bytes = counters.peak_bytes,
      .dot_flops = counters.dot_flops,
      .used_bytes = counters.used_bytes,
      .limit_bytes =
          std::min(counters.limit_bytes, client_->target().memory_bytes())};
}

absl::Status Engine::ResetMetrics(Session& session) {
  if (!executor_) return absl::OkStatus();
  RETURN_IF_ERROR(executor_->Drain(session));
  client_->ResetCounters();
  graphs_at_reset_ = Compiled(&ExecutableCache::graphs_compiled);
  kernels_at_reset_ = Compiled(&ExecutableCache::kernels_compiled);
  return absl::OkStatus();
}

absl::Status Engine::ResetPeak(Session& session) {
  if (!executor_) return absl::OkStatus();
  RETURN_IF_ERROR(executor_->Drain(session));
  client_->ResetPeak();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Profile::Row>> Engine::StopProfile(
    Session& session, const std::string& path) {
  const absl::Status drained =
      executor_ ? executor_->Drain(session) : absl::OkStatus();
  const std::shared_ptr<Profile> profile = std::move(session.profile());
  if (!profile) {
    return absl::FailedPreconditionError("no profile is being taken");
  }
  std::span<const std::string> devices;
  if (client_) {
    const proto::Target& target = client_->target();
    const int count =
        target.device_count() / std::max(target.process_count(), 1);
    devices = std::span(device_names_)
                  .subspan(static_cast<size_t>(target.process_index()) * count,
                           count);
  }
  // After an interruption there is still a trace of what has ended.
  auto rows = profile->Report(path, devices, device_names_.size() > 1);
  return drained.ok() ? std::move(rows) : drained;
}

void Engine::Shutdown(Session& session) {
  // Other threads would otherwise keep the queue from ever emptying.
  session.Close();
  const bool drained = !executor_ || executor_->Drain(session).ok();
  if (executor_ && executor_->rollback()) {
    std::fprintf(stderr, "tarry: the last writes in place were undone: %s\n",
                 executor_->rollback()->fault()->status.ToString().c_str());
  }
  if (!drained || !session.is_alone()) {
    // Neither a kernel nor another thread's call can be stopped, so no
    // destructor may run beneath it.
    on_exit(
        [](int status, void*) {
          std::fflush(nullptr);
          std::_Exit(status);
        },
        nullptr);
    return;
  }
  session.AllowBlocking();
  session.profile().reset();
  AbandonCapture();
  tape_.Cut();
  executor_.reset();
  lockstep_.reset();
  own_cache_.reset();
  cache_.reset();
  client_.reset();
}

}  // namespace tarry::frontend
