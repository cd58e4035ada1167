#include "frontend/diagnostics/profile.h"

#include <algorithm>
#include <deque>
#include <map>
#include <ranges>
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

  size_t RowOf(const std::string& device, const Activity& activity) {
    const auto [entry, is_new] =
        index_.try_emplace({device, activity}, rows_.size());
    if (is_new) rows_.push_back({device, activity});
    return entry->second;
  }
  const Activity& activity(size_t row) const { return rows_[row].activity; }

  void Add(size_t row, std::string_view track, int64_t begin, int64_t end) {
    ++rows_[row].calls;
    rows_[row].nanoseconds += end - begin;
    trace_.AddSlice(track, activity(row), begin, end);
  }

  std::vector<Row> rows() const { return {rows_.begin(), rows_.end()}; }

 private:
  PerfettoTrace& trace_;
  std::deque<Row> rows_;  // The trace points to their activities.
  std::map<std::pair<std::string, Activity>, size_t> index_;
};

}  // namespace

Profile::Range::Range(const Profile* profile, const char* name) {
  if (profile == nullptr) return;
  const std::optional<ReaderStart>& start = profile->StartOf(Reader::kTimeline);
  if (!start || start->annotator.begin == nullptr) return;
  range_ = start->annotator.begin(name);
  end_ = start->annotator.end;
}

Profile::Range::~Range() {
  if (end_ != nullptr) end_(range_);
}

absl::Status Profile::Start(Reader reader, tarry_annotator annotator) {
  if (IsReadBy(reader))
    return absl::FailedPreconditionError("a profile is being taken already");
  starts_[static_cast<size_t>(reader)] = {host_spans_.size(),
                                          executions_.size(), annotator};
  source_line_ = annotator.source_line;
  if (reader == Reader::kTable) {
    recording_since_.reset();
    calls_ = 0;
  } else {
    first_call_of_timeline_ = INT64_MAX;
  }
  return absl::OkStatus();
}

void Profile::NoteCall(int64_t position) {
  if (!recording_since_) recording_since_ = NowNanoseconds();
  ++calls_;
  if (!IsReadBy(Reader::kTimeline)) return;
  first_call_of_timeline_ = std::min(first_call_of_timeline_, position);
  const Range mark(this, absl::StrCat("tarry::record#", position).c_str());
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
  std::vector<Call> calls;
  callers.reserve(graph.nodes.size());
  for (const TapeNode* node : graph.nodes) {
    callers.push_back({*texts_.emplace(node->function->name).first,
                       *texts_.emplace(tape.SourceLineOf(*node)).first});
    if (IsReadBy(Reader::kTimeline))
      calls.push_back({node->point.position, node->function->accumulates});
  }
  executions_.push_back({std::make_shared<runtime::Timing>(),
                         &*caller_lists_.insert(std::move(callers)).first,
                         std::move(calls)});
  return executions_.back().timing;
}

std::vector<int64_t> Profile::Execution::CallsOf(
    const proto::Step& step) const {
  std::vector<int64_t> all, accumulating;
  for (const int32_t origin : step.origins()) {
    if (origin < 0 || origin >= std::ssize(calls)) continue;
    all.push_back(calls[origin].position);
    if (calls[origin].accumulates) accumulating.push_back(all.back());
  }
  // A library's time is that of the product, and not of its epilogue.
  if (step.has_call() && !accumulating.empty()) all = std::move(accumulating);
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

absl::StatusOr<Profile::Report> Profile::Stop(
    Reader reader, const std::string& path,
    std::span<const std::string> devices, bool has_peers) {
  const ReaderStart from =
      std::exchange(starts_[static_cast<size_t>(reader)], {})
          .value_or(ReaderStart{});
  if (reader == Reader::kTable) NoteCut({.source_line = "not launched"});
  PerfettoTrace trace(path);
  Totals totals(trace);
  std::vector<Slice> slices;
  for (const auto& [activity, begin, end] :
       host_spans_ | std::views::drop(from.host_spans)) {
    totals.Add(totals.RowOf(kHost, activity), activity.kind, begin, end);
  }
  for (int device = 0; device < std::ssize(devices); ++device) {
    const std::string& name = devices[device];
    using Key = std::tuple<const void*, const void*, Lap::Kind, int32_t>;
    absl::flat_hash_map<Key, size_t> known;
    int64_t now = 0;
    for (const Execution& execution :
         executions_ | std::views::drop(from.executions)) {
      const runtime::Timing& timing = *execution.timing;
      if (device >= std::ssize(timing.devices)) continue;
      const runtime::LapTimer& timer = timing.devices[device];
      if (timer.laps().empty()) continue;
      const proto::Executable& executable = *timing.executable;
      const int64_t start = now = std::max(now, timer.issued());
      absl::flat_hash_map<int32_t, std::pair<size_t, int64_t>> collectives;
      for (const Lap& lap : timer.laps()) {
        const int64_t begin = std::exchange(now, start + lap.end);
        if (lap.kind == Lap::Kind::kVote && !has_peers) continue;
        const auto [entry, is_new] = known.try_emplace(
            Key(&executable, execution.callers, lap.kind, lap.step));
        size_t& row = entry->second;
        if (is_new) {
          row = totals.RowOf(
              name, ActivityOf(lap, executable, device, *execution.callers));
        }
        totals.Add(row, name, begin, now);
        if (reader == Reader::kTimeline) {
          Slice slice = {row, begin, now};
          if (const proto::Step* step = StepOf(lap, executable, device))
            slice.calls = execution.CallsOf(*step);
          if (slice.calls.empty() ||
              slice.calls.back() >= first_call_of_timeline_)
            slices.push_back(std::move(slice));
        }
        if (lap.kind == Lap::Kind::kJoin) {
          const auto [started, since] = collectives.at(lap.step);
          trace.AddOverlap(name, totals.activity(started), since, now);
        } else if (totals.activity(row).kind == "collective") {
          collectives[lap.step] = {row, begin};
        }
      }
    }
  }
  RETURN_IF_ERROR(trace.Close());
  return Report{totals.rows(), std::move(slices)};
}

}  // namespace tarry::frontend
