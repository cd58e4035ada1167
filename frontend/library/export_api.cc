#include "frontend/api/export_api.h"

#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "frontend/api/status.h"
#include "frontend/export/capture.h"
#include "frontend/export/compile.h"
#include "frontend/export/inspect.h"
#include "frontend/export/plan_report.h"
#include "frontend/library/process.h"
#include "frontend/session/session.h"
#include "runtime/client/target.h"
#include "runtime/format/file.h"
#include "support/status.h"

namespace frontend = ::tarry::frontend;
using frontend::Export;
using frontend::Process;
using frontend::Session;
using frontend::WithProcess;

// NOLINTNEXTLINE(readability-identifier-naming): this is a name of C.
struct tarry_recording : frontend::CapturedGraph {};

namespace {

std::string Text(const char* text) { return text != nullptr ? text : ""; }

absl::StatusOr<frontend::Destination> DestinationOf(
    const tarry_export_options& options, const char* path) {
  ASSIGN_OR_RETURN(
      tarry::proto::Target target,
      tarry::runtime::TargetNamed(Text(options.target), options.device_count));
  return frontend::Destination{std::move(target), Text(options.structure),
                               Text(path)};
}

}  // namespace

tarry_status* tarry_capture_begin(const tarry_named_view* inputs,
                                  int32_t input_count,
                                  const tarry_named_view* state,
                                  int32_t state_count) {
  return WithProcess([&](Process& process, Session& session) {
    if (process.membership.mesh() != nullptr) {
      return absl::FailedPreconditionError(
          "a process of a mesh cannot export; save a checkpoint, and export it "
          "from a process that runs alone");
    }
    return process.capture.Begin(session, std::span(inputs, input_count),
                                 std::span(state, state_count));
  });
}

tarry_status* tarry_capture_end(const tarry_named_view* outputs,
                                int32_t output_count,
                                tarry_recording** recording) {
  *recording = nullptr;
  return WithProcess([&](Process& process, Session&) -> absl::Status {
    ASSIGN_OR_RETURN(frontend::CapturedGraph ended,
                     process.capture.End(std::span(outputs, output_count)));
    *recording = new tarry_recording{std::move(ended)};
    (*recording)->graph.tape = &(*recording)->tape;
    return absl::OkStatus();
  });
}

void tarry_capture_abandon() {
  const Session session;
  if (session.status().ok()) frontend::ThisProcess().capture.Abandon();
}

void tarry_recording_release(tarry_recording* recording) {
  const Session session;
  if (session.status().ok()) delete recording;
}

tarry_status* tarry_export_check(const tarry_export_options* options) {
  return Export(DestinationOf(*options, "").status());
}

tarry_status* tarry_export_recordings(const tarry_recording* first,
                                      const tarry_recording* second,
                                      const tarry_export_options* options,
                                      const char* path) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    session.AllowBlocking();
    ASSIGN_OR_RETURN(const auto destination, DestinationOf(*options, path));
    const auto fetch = [&](const frontend::Value& value) {
      return process.executor.Download(session, value);
    };
    return frontend::ExportCalls(*first, *second, fetch, destination);
  });
}

tarry_status* tarry_export_text(const char* text, int64_t size,
                                const char* name,
                                const tarry_export_options* options,
                                const char* path) {
  const auto destination = DestinationOf(*options, path);
  if (!destination.ok()) return Export(destination.status());
  return Export(frontend::ExportText(std::string_view(text, size), Text(name),
                                     *destination));
}

tarry_status* tarry_inspect(const char* path, char** text) {
  const auto model = tarry::runtime::ReadModel(Text(path));
  *text =
      model.ok() ? strdup(frontend::Inspect(model->manifest).c_str()) : nullptr;
  return Export(model.status());
}

tarry_status* tarry_plan_begin(const tarry_plan_options* options) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    if (process.membership.mesh() != nullptr) {
      return absl::FailedPreconditionError(
          "a process of a mesh cannot plan; do so in one that runs alone");
    }
    ASSIGN_OR_RETURN(tarry::proto::Target target,
                     tarry::runtime::TargetForPlan(
                         Text(options->target),
                         {{options->hosts, options->devices_per_host}},
                         Text(options->memory)));
    return process.plan.Begin(session, std::move(target));
  });
}

tarry_status* tarry_plan_placeholder(const tarry_view* view) {
  return WithProcess([&](Process& process, Session&) {
    return process.plan.AddPlaceholder(*view);
  });
}

tarry_status* tarry_plan_restart() {
  return WithProcess([](Process& process, Session&) {
    return process.plan.TakeWork().status();
  });
}

tarry_status* tarry_plan_visit(void (*visit)(void*, const tarry_plan*),
                               void* context) {
  frontend::PlanReport report;
  tarry_status* status = WithProcess([&](Process& process,
                                         Session& session) -> absl::Status {
    session.AllowBlocking();
    ASSIGN_OR_RETURN(const frontend::UnrunWork work, process.plan.TakeWork());
    ASSIGN_OR_RETURN(report, frontend::PlanWork(work));
    return absl::OkStatus();
  });
  if (status != nullptr) return status;
  const tarry_plan plan = report.View();
  visit(context, &plan);
  return nullptr;
}

void tarry_plan_end() {
  const Session session;
  if (session.status().ok()) frontend::ThisProcess().plan.Abandon();
}
