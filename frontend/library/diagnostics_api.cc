#include "frontend/api/diagnostics_api.h"

#include <algorithm>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "frontend/api/api.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/diagnostics/memory_use.h"
#include "frontend/diagnostics/profile.h"
#include "frontend/diagnostics/progress.h"
#include "frontend/library/process.h"
#include "frontend/record/tape.h"
#include "frontend/session/session.h"
#include "support/status.h"

using tarry::frontend::Journal;
using tarry::frontend::Process;
using tarry::frontend::Profile;
using tarry::frontend::Progress;
using tarry::frontend::Role;
using tarry::frontend::Session;
using tarry::frontend::ThisProcess;
using tarry::frontend::WithProcess;

namespace {

static_assert(Role{TARRY_ROLE_GRADIENT} == Role::kGradient &&
              Role{TARRY_ROLE_OPTIMIZER_STATE} == Role::kOptimizerState &&
              Role{TARRY_ROLE_WEIGHT} == Role::kWeight);

Journal& TheJournal() { return ThisProcess().executor.journal(); }

// A training step often begins with a little work from the step before it, such
// as a sum of losses. Cutting that off would make a new graph of the step.
absl::Status FinishEarlierWork(Process& process, Session& session) {
  constexpr int64_t kFewCalls = 64;
  constexpr double kFewBytes = 1 << 20;
  const tarry::frontend::Tape& tape = process.executor.recorder().tape;
  const bool is_leftover = process.executor.recovery().steps() > 0 &&
                           tape.size() <= kFewCalls &&
                           tape.bytes() <= kFewBytes;
  return is_leftover ? process.executor.Drain(session)
                     : process.engine.Sync(session, /*wait=*/true);
}

tarry_status* StartProfile(Profile::Reader reader, tarry_annotator annotator) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    if (reader == Profile::Reader::kTimeline)
      RETURN_IF_ERROR(FinishEarlierWork(process, session));
    if (!session.profile()) session.profile() = std::make_shared<Profile>();
    return session.profile()->Start(reader, annotator);
  });
}

tarry_status* StopProfile(Profile::Reader reader, const char* path,
                          Profile::Report& report) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    ASSIGN_OR_RETURN(
        report, process.engine.StopProfile(session, reader, path ? path : ""));
    return absl::OkStatus();
  });
}

// Points into `row`.
tarry_profile_row ViewOf(const Profile::Row& row) {
  const auto& [device, what, calls, nanoseconds] = row;
  return {.device = device.c_str(),
          .kind = what.kind.c_str(),
          .name = what.name.c_str(),
          .shapes = what.shapes.c_str(),
          .kernel = what.kernel.c_str(),
          .source = what.source.c_str(),
          .calls = calls,
          .seconds = static_cast<double>(nanoseconds) / 1e9,
          .bytes = what.bytes,
          .operations = what.operations};
}

}  // namespace

tarry_status* tarry_profile_start(void (*source_line)(char*, int64_t)) {
  return StartProfile(Profile::Reader::kTable, {.source_line = source_line});
}

tarry_status* tarry_profile_stop(const char* path,
                                 void (*visit)(void*, const tarry_profile_row*),
                                 void* context) {
  Profile::Report report;
  tarry_status* status = StopProfile(Profile::Reader::kTable, path, report);
  std::ranges::stable_sort(report.rows, std::greater(),
                           &Profile::Row::nanoseconds);
  for (const Profile::Row& row : report.rows) {
    const tarry_profile_row view = ViewOf(row);
    if (visit != nullptr) visit(context, &view);
  }
  return status;
}

tarry_status* tarry_timeline_start(const tarry_annotator* annotator) {
  return StartProfile(Profile::Reader::kTimeline, *annotator);
}

tarry_status* tarry_timeline_stop(void (*visit)(void*, const tarry_slice*),
                                  void* context) {
  Profile::Report report;
  tarry_status* status =
      StopProfile(Profile::Reader::kTimeline, nullptr, report);
  std::vector<tarry_profile_row> rows(report.rows.size());
  std::ranges::transform(report.rows, rows.begin(), ViewOf);
  for (const auto& [row, begin, end, calls] : report.slices) {
    const tarry_slice slice = {&rows[row], begin, end, calls.data(),
                               std::ssize(calls)};
    if (visit != nullptr) visit(context, &slice);
  }
  return status;
}

int64_t tarry_block_begin() {
  const Session session;
  return TheJournal().BeginBlock();
}

void tarry_block_end(int64_t block) {
  const Session session;
  TheJournal().EndBlock(block);
}

int64_t tarry_block_explain(int64_t block, char* text, int64_t capacity) {
  const Session session;
  return std::snprintf(text, std::max<int64_t>(capacity, 0), "%s",
                       TheJournal().Report(block).c_str());
}

int64_t tarry_explain(char* text, int64_t capacity) {
  return tarry_block_explain(Journal::kWholeProcess, text, capacity);
}

void tarry_block_visit(int64_t block,
                       void (*visit)(void*, const tarry_cut_site*),
                       void* context) {
  const std::vector<Journal::Costs> sites = [&] {
    const Session session;
    return TheJournal().CostsIn(block);
  }();
  for (const Journal::Costs& costs : sites) {
    const tarry_cut_site site = {
        .source = costs.source_line.c_str(),
        .reads = costs.reads,
        .read_seconds = costs.read_seconds,
        .cause = costs.cause.c_str(),
        .example = costs.example.c_str(),
        .recompilations = costs.recompilations,
        .recompile_seconds = costs.recompile_seconds,
        .slowdown = costs.slowdown,
        .seconds_lost_to_memory = costs.seconds_lost_to_memory};
    visit(context, &site);
  }
}

void tarry_storage_set_role(tarry_storage* storage, tarry_role role) {
  const Session session;
  const auto& content =
      reinterpret_cast<tarry::frontend::Storage*>(storage)->content;
  if (content) content->role = std::max(content->role, static_cast<Role>(role));
}

void tarry_set_role_since(int64_t position, tarry_role role) {
  const Session session;
  AssignRole(ThisProcess().executor.recorder().tape, position,
             static_cast<Role>(role));
}

int32_t tarry_storage_is_stored(tarry_storage* storage) {
  const Session session;
  const auto& content =
      reinterpret_cast<tarry::frontend::Storage*>(storage)->content;
  return content && content->array ? 1 : 0;
}

void tarry_set_progress(void (*show)(const char*, double),
                        double delay_seconds) {
  Session().SetProgressDisplay(
      Progress::Display{show, absl::Seconds(delay_seconds)});
}
