#include "frontend/execute/engine.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "frontend/api/status.h"
#include "frontend/record/view.h"
#include "runtime/device/threads.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

int64_t GraphsCompiled(const DeviceContext& devices) {
  return devices.cache.graphs_compiled() +
         devices.local_cache.graphs_compiled();
}

int64_t KernelsCompiled(const DeviceContext& devices) {
  return devices.cache.kernels_compiled() +
         devices.local_cache.kernels_compiled();
}

}  // namespace

absl::Status Engine::Record(Session& session, const FunctionPtr& function,
                            const tarry_view* inputs,
                            const tarry_scalar* scalars,
                            const tarry_view* outputs) {
  auto& [tape, cut_policy, sink] = recorder_;
  runtime::NoteRecording();
  if (cut_policy.CutBeforeCall(*function, tape)) {
    RETURN_IF_ERROR(executor_.CutAndReport(session, CutReason::kLength));
  }
  const bool wants_line =
      sink->observes_calls() && sink->WantsSourceLine(*function);
  const bool may_fail = function->has_check || function->is_large ||
                        executor_.recovery().WantsSourceLine(*function);
  std::string line;
  if (session.profile()) {
    line = session.SourceLine(session.profile()->source_line());
  } else if (may_fail || wants_line) {
    line = session.SourceLine();
  }
  const int64_t position = tape.Advance();
  if (session.profile()) session.profile()->NoteCall(position);
  if (sink->observes_calls()) {
    RETURN_IF_ERROR(sink->NoteCall(*function, inputs, outputs, line));
  }
  RETURN_IF_ERROR(frontend::Record(tape, function, inputs, scalars, outputs,
                                   std::move(line)));
  if (executor_.early_launcher().IsDue(tape) && sink == &executor_)
    executor_.LaunchEarly(session);
  return absl::OkStatus();
}

absl::Status Engine::Resize(Storage& storage, int64_t bytes) {
  if (bytes < 0) return absl::InvalidArgumentError("a size is negative");
  RETURN_IF_ERROR(recorder_.sink->NoteResize(storage));
  recorder_.tape.Advance();
  frontend::Resize(recorder_.tape, storage, bytes);
  return absl::OkStatus();
}

absl::Status Engine::Upload(Session& session, const tarry_view& target,
                            const void* data, std::optional<int64_t> part_dim) {
  auto& [tape, cut_policy, sink] = recorder_;
  RETURN_IF_ERROR(CheckView(target, Access::kWrite));
  const View view(target);
  if (view.empty()) return absl::OkStatus();
  const Type type = view.type();
  if (part_dim && executor_.started())
    RETURN_IF_ERROR(executor_.coordinator().CheckUploadOfPart());
  if (cut_policy.CutBeforeUpload(type, tape)) {
    RETURN_IF_ERROR(executor_.CutAndReport(session, CutReason::kUploads));
  }
  RETURN_IF_ERROR(executor_.Start(session));
  auto value = std::make_shared<Value>(type);
  ASSIGN_OR_RETURN(value->array, UploadArray(session, type, data, part_dim));
  // The processes of a mesh have different parts, but must all predict alike.
  if (!part_dim) value->extremes = ExtremesOf(type, data);
  RETURN_IF_ERROR(sink->NoteUpload(session, target, value, data, part_dim));
  cut_policy.NoteUpload(type, tape.size());
  tape.Advance();
  Write(tape, view, std::move(value));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<runtime::Array>> Engine::UploadArray(
    Session& session, const Type& type, const void* data,
    std::optional<int64_t> part_dim) {
  const auto upload = [&] {
    runtime::Client& client = *executor_.devices().client;
    return part_dim ? client.UploadPart(type, *part_dim, data)
                    : client.Upload(type, data);
  };
  if (executor_.coordinator().IsShortOfMemory(BytesOf(type)))
    RETURN_IF_ERROR(executor_.Drain(session));
  auto array = upload();
  for (const bool cut : {false, true}) {
    if (!absl::IsResourceExhausted(array.status())) break;
    if (cut) RETURN_IF_ERROR(recorder_.Cut(session, CutReason::kUploads));
    RETURN_IF_ERROR(executor_.FreeHeadStart(session));
    RETURN_IF_ERROR(executor_.Drain(session));
    RETURN_IF_ERROR(executor_.ReportOwnRollback(session));
    array = upload();
  }
  if (absl::IsResourceExhausted(array.status())) {
    ASSIGN_OR_RETURN(const bool has_room,
                     executor_.coordinator().MakeRoom(session, BytesOf(type)));
    if (has_room) array = upload();
  }
  // Only an upload normalises booleans.
  if (absl::IsResourceExhausted(array.status()) && !part_dim &&
      type.dtype != proto::BOOL &&
      executor_.coordinator().CanMakeRoomLater(BytesOf(type))) {
    runtime::Client& client = *executor_.devices().client;
    ASSIGN_OR_RETURN(runtime::Buffer host,
                     client.host_allocator().Allocate(BytesOf(type)));
    std::memcpy(host.get(), data, BytesOf(type));
    return client.Stage(type, std::move(host));
  }
  if (absl::IsResourceExhausted(array.status())) {
    return WithSteps(absl::ResourceExhaustedError(absl::StrCat(
                         array.status().message(), ", for an upload of ",
                         BytesOf(type), " bytes")),
                     executor_.recovery().steps());
  }
  return array;
}

absl::Status Engine::Download(Session& session, const tarry_view& view,
                              void* data) {
  RETURN_IF_ERROR(CheckView(view, Access::kRead));
  if (View(view).empty()) return absl::OkStatus();
  journal_.BeginRead();
  const absl::Status status = recorder_.sink->Read(session, view, data);
  journal_.EndRead();
  return status;
}

absl::Status Engine::Sync(Session& session, bool wait) {
  Recovery& recovery = executor_.recovery();
  RETURN_IF_ERROR(executor_.CutAndReport(session, CutReason::kSync));
  if (wait) {
    RETURN_IF_ERROR(executor_.Drain(session));
    auto fault = recovery.is_rolling_back() ? recovery.RollbackFault()
                                            : recovery.UnreportedFault();
    if (fault) return executor_.Report(session, std::move(fault));
  }
  return recovery.TakeMissedError();
}

absl::Status Engine::MarkRound(Session& session) {
  if (!recorder_.cut_policy.CutAfterRound()) return absl::OkStatus();
  return executor_.CutAndReport(session, CutReason::kRound);
}

absl::StatusOr<bool> Engine::Query(Session& session, int64_t position) {
  const std::vector<TapeNode>& nodes = recorder_.tape.nodes();
  if (!nodes.empty() && nodes.front().point.position <= position) {
    RETURN_IF_ERROR(executor_.CutAndReport(session, CutReason::kSync));
  }
  RETURN_IF_ERROR(executor_.Launch(session));
  return executor_.HasEnded(position);
}

absl::StatusOr<tarry_metrics> Engine::Metrics(Session& session) {
  if (!executor_.started()) return tarry_metrics{};
  RETURN_IF_ERROR(executor_.Drain(session));
  const DeviceContext& devices = executor_.devices();
  const runtime::Counters counters = devices.client->counters();
  return tarry_metrics{
      .graphs_compiled = GraphsCompiled(devices) - graphs_at_reset_,
      .kernels_compiled = KernelsCompiled(devices) - kernels_at_reset_,
      .executions = counters.executions,
      .kernel_launches = counters.kernel_launches,
      .library_calls = counters.library_calls,
      .collectives = counters.collectives,
      .peak_bytes = counters.peak_bytes,
      .dot_flops = counters.dot_flops,
      .used_bytes = counters.used_bytes,
      .limit_bytes =
          std::min(counters.limit_bytes,
                   devices.client->target().hardware().memory_bytes())};
}

absl::Status Engine::ResetMetrics(Session& session) {
  if (!executor_.started()) return absl::OkStatus();
  RETURN_IF_ERROR(executor_.Drain(session));
  executor_.devices().client->ResetCounters();
  executor_.early_launcher().counters() = {};
  graphs_at_reset_ = GraphsCompiled(executor_.devices());
  kernels_at_reset_ = KernelsCompiled(executor_.devices());
  return absl::OkStatus();
}

absl::Status Engine::ResetPeak(Session& session) {
  if (!executor_.started()) return absl::OkStatus();
  RETURN_IF_ERROR(executor_.Drain(session));
  executor_.devices().client->ResetPeak();
  return absl::OkStatus();
}

absl::StatusOr<Profile::Report> Engine::StopProfile(Session& session,
                                                    Profile::Reader reader,
                                                    const std::string& path) {
  const absl::Status drained = executor_.Drain(session);
  const std::shared_ptr<Profile> profile = session.profile();
  if (!profile || !profile->IsReadBy(reader))
    return absl::FailedPreconditionError("no profile is being taken");
  std::vector<std::string> names;
  std::span<const std::string> own_names;
  if (executor_.started()) {
    const runtime::Client& client = *executor_.devices().client;
    const Range own = LocalDevices(client.target());
    names = client.device_names();
    own_names = std::span(names).subspan(own.begin, own.size);
  }
  // After an interruption there is still a trace of what has ended.
  auto report = profile->Stop(reader, path, own_names, names.size() > 1);
  if (!profile->IsRead()) session.profile().reset();
  return drained.ok() ? std::move(report) : drained;
}

void Engine::Shutdown(Session& session) {
  // Other threads would otherwise keep the queue from ever emptying.
  session.Close();
  const bool drained =
      executor_.Drain(session).ok() && executor_.StopOptimizing(session).ok();
  if (const auto fault = executor_.recovery().RollbackFault()) {
    std::fprintf(stderr, "tarry: the last writes in place were undone: %s\n",
                 fault->status.ToString().c_str());
  }
  if (!drained || !session.is_alone()) {
    // A kernel, a compilation and another thread's call cannot be stopped, so
    // no destructor may run beneath them.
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
  recorder_.sink->Abandon();
  recorder_.tape.Cut();
  executor_.Shutdown();
}

}  // namespace tarry::frontend
