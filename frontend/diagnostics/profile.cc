#include "frontend/diagnostics/profile.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "frontend/diagnostics/perfetto.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

using runtime::Lap;
using runtime::NowNanoseconds;

constexpr char kHost[] = "host";

// Adds up equal activities, and passes each on to the trace.
class Totals {
 public:
  using Row = Profile::Row;

  explicit Totals(PerfettoTrace& trace) : trace_(trace) {}

  Row& RowOf(const std::string& device, const Activity& activity) {
    return rows_.try_emplace({device, activity}, device, activity)
        .first->second;
  }

  void Add(Row& row, std::string_view track, int64_t begin, int64_t end) {
    ++row.calls;
    row.nanoseconds += end - begin;
    trace_.AddSlice(track, row.activity, begin, end);
  }

  std::vector<Row> CostliestFirst() && {
    std::vector<Row> rows;
    rows.reserve(rows_.size());
    for (auto& [key, row] : rows_) rows.push_back(std::move(row));
    std::ranges::stable_sort(rows, std::greater(), &Row::nanoseconds);
    return rows;
  }

 private:
  PerfettoTrace& trace_;
  std::map<std::pair<std::string, Activity>, Row> rows_;
};

}  // namespace

void Profile::NoteCall() {
  if (!recording_since_) recording_since_ = NowNanoseconds();
  ++calls_;
}

void Profile::NoteCut(const CutSite& site) {
  const std::optional<int64_t> begin = std::exchange(recording_since_, {});
  if (!begin) return;
  host_spans_.push_back({{.kind = "recording",
                          .name = "record",
                          .source = site.source_line,
                          .operations = std::exchange(calls_, 0)},
                         *begin,
                         NowNanoseconds()});
}

void Profile::NoteCompilation(int64_t begin, const CutSite& site,
                              const CompilationRecord& record) {
  const bool optimized = !record.optimized_because.empty();
  host_spans_.push_back(
      {{.kind = "compiling",
        .name = absl::StrCat(optimized ? "optimise" : "compile", ", with ",
                             Counted(record.kernels_compiled, "new kernel")),
        .source = site.source_line,
        .operations = record.operations},
       begin,
       NowNanoseconds()});
}

void Profile::NoteWait(int64_t begin) {
  host_spans_.push_back(
      {{.kind = "waiting", .name = "wait"}, begin, NowNanoseconds()});
}

std::shared_ptr<runtime::Timing> Profile::NoteExecution(const Tape& tape,
                                                        const Graph& graph) {
  std::vector<Caller> callers;
  callers.reserve(graph.nodes.size());
  for (const TapeNode* node : graph.nodes) {
    callers.push_back({*texts_.emplace(node->function->name).first,
                       *texts_.emplace(tape.SourceLineOf(*node)).first});
  }
  executions_.push_back({std::make_shared<runtime::Timing>(),
                         &*caller_lists_.insert(std::move(callers)).first});
  return executions_.back().timing;
}

absl::StatusOr<std::vector<Profile::Row>> Profile::Report(
    const std::string& path, std::span<const std::string> devices,
    bool has_peers) {
  NoteCut({.source_line = "not launched"});
  PerfettoTrace trace(path);
  Totals totals(trace);
  for (const auto& [activity, begin, end] : host_spans_) {
    totals.Add(totals.RowOf(kHost, activity), activity.kind, begin, end);
  }
  for (int device = 0; device < std::ssize(devices); ++device) {
    const std::string& name = devices[device];
    using Key = std::tuple<const void*, const void*, Lap::Kind, int32_t>;
    absl::flat_hash_map<Key, Row*> known;
    int64_t now = 0;
    for (const auto& [timing, callers] : executions_) {
      if (device >= std::ssize(timing->devices)) continue;
      const runtime::LapTimer& timer = timing->devices[device];
      if (timer.laps().empty()) continue;
      const int64_t start = now = std::max(now, timer.issued());
      absl::flat_hash_map<int32_t, std::pair<Row*, int64_t>> collectives;
      for (const Lap& lap : timer.laps()) {
        const int64_t begin = std::exchange(now, start + lap.end);
        if (lap.kind == Lap::Kind::kVote && !has_peers) continue;
        Row*& row =
            known[Key(timing->executable.get(), callers, lap.kind, lap.step)];
        if (row == nullptr) {
          row = &totals.RowOf(
              name, ActivityOf(lap, *timing->executable, device, *callers));
        }
        totals.Add(*row, name, begin, now);
        if (lap.kind == Lap::Kind::kJoin) {
          const auto [started, since] = collectives.at(lap.step);
          trace.AddOverlap(name, started->activity, since, now);
        } else if (row->activity.kind == "collective") {
          collectives[lap.step] = {row, begin};
        }
      }
    }
  }
  RETURN_IF_ERROR(trace.Close());
  return std::move(totals).CostliestFirst();
}

}  // namespace tarry::frontend
