#include "frontend/api/export_api.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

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

absl::StatusOr<frontend::Probes> ProbesOf(
    const tarry_recording* const* recordings, int32_t count) {
  return frontend::Probes::Of(std::vector<const frontend::CapturedGraph*>(
      recordings, recordings + std::max(count, 0)));
}

auto FetcherFor(Process& process, Session& session) {
  session.AllowBlocking();
  return [&](const frontend::Value& value) {
    return process.executor.Download(session, value);
  };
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
    const auto fetch = FetcherFor(process, session);
    ASSIGN_OR_RETURN(const auto destination, DestinationOf(*options, path));
    return frontend::ExportCalls(*first, *second, fetch, destination);
  });
}

tarry_status* tarry_recordings_compare(const tarry_recording* first,
                                       const tarry_recording* second) {
  return WithProcess([&](Process& process, Session& session) {
    return frontend::CompareAtOtherSizes(*first, *second,
                                         FetcherFor(process, session));
  });
}

tarry_status* tarry_recordings_visit(
    const tarry_recording* const* recordings, int32_t count,
    void (*visit)(void*, const tarry_varying_number*), void* context) {
  std::vector<frontend::VaryingNumber> numbers;
  tarry_status* status = WithProcess([&](Process&, Session&) -> absl::Status {
    ASSIGN_OR_RETURN(const auto probes, ProbesOf(recordings, count));
    numbers = probes.numbers();
    return absl::OkStatus();
  });
  for (const frontend::VaryingNumber& number : numbers) {
    const tarry_varying_number view = {static_cast<tarry_dtype>(number.dtype),
                                       number.is_size ? 1 : 0,
                                       number.bits.data(), number.line.c_str()};
    visit(context, &view);
  }
  return status;
}

tarry_status* tarry_export_range(const tarry_recording* const* recordings,
                                 int32_t count, const tarry_recording* second,
                                 const tarry_shape_range* range,
                                 const tarry_export_options* options,
                                 const char* path) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    const auto fetch = FetcherFor(process, session);
    ASSIGN_OR_RETURN(const auto destination, DestinationOf(*options, path));
    ASSIGN_OR_RETURN(auto probes, ProbesOf(recordings, count));
    ASSIGN_OR_RETURN(const auto shapes,
                     frontend::ShapeRange::Create(std::move(probes), *range));
    return frontend::ExportCalls(*recordings[0], *second, fetch, destination,
                                 &shapes);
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
