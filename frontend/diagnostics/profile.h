// Where the time went, on the host and on each device.

#ifndef TARRY_FRONTEND_DIAGNOSTICS_PROFILE_H_
#define TARRY_FRONTEND_DIAGNOSTICS_PROFILE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/node_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/api/diagnostics_api.h"
#include "frontend/diagnostics/activity.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/record/graph.h"
#include "frontend/record/tape.h"
#include "runtime/device/timing.h"

namespace tarry::frontend {

// Profiling never changes a graph. Times come from `runtime::NowNanoseconds`.
class Profile {
 public:
  struct Row {
    std::string device;
    Activity activity;
    int64_t calls = 0;
    int64_t nanoseconds = 0;
  };

  // As `tarry_slice`.
  struct Slice {
    size_t row = 0;
    int64_t begin = 0, end = 0;
    std::vector<int64_t> calls;
  };
  struct Report {
    std::vector<Row> rows;
    std::vector<Slice> slices;  // Only for `Reader::kTimeline`.
  };

  // `tarry_profile_start` and `tarry_timeline_start` share one profile. Each
  // reads what is noted from its start to its stop.
  enum class Reader : uint8_t { kTable, kTimeline };

  // While it lives, the timeline's annotator has a range open.
  class Range {
   public:
    // `profile` may be null.
    Range(const Profile* profile, const char* name);
    Range(const Range&) = delete;
    Range& operator=(const Range&) = delete;
    ~Range();

   private:
    void (*end_)(void*) = nullptr;
    void* range_ = nullptr;
  };

  using SourceLineHook = void (*)(char* text, int64_t capacity);

  absl::Status Start(Reader reader, tarry_annotator annotator);
  bool IsReadBy(Reader reader) const { return StartOf(reader).has_value(); }
  bool IsRead() const {
    return IsReadBy(Reader::kTable) || IsReadBy(Reader::kTimeline);
  }

  // The hook for recorded calls. Null means the host's hook.
  SourceLineHook source_line() const { return source_line_; }

  void NoteCall(int64_t position);
  // Ends the span of recording that began after the last cut.
  void NoteCut(const CutSite& site);
  void NoteCompilation(int64_t begin, const CutSite& site,
                       const CompilationRecord& record);
  void NoteWait(int64_t begin);
  // For the runtime to fill in as it executes `graph`.
  std::shared_ptr<runtime::Timing> NoteExecution(const Tape& tape,
                                                 const Graph& graph);

  // Writes the trace, unless `path` is empty, and gives the totals. `devices`
  // are those of this process. Votes are left out unless `has_peers`.
  absl::StatusOr<Report> Stop(Reader reader, const std::string& path,
                              std::span<const std::string> devices,
                              bool has_peers);

 private:
  struct Span {
    Activity activity;
    int64_t begin, end;
  };
  struct Call {
    int64_t position;
    bool accumulates;  // As in `Function`.
  };
  struct Execution {
    std::shared_ptr<runtime::Timing> timing;
    const std::vector<Caller>* callers;
    std::vector<Call> calls;  // Like `callers`, but only for a timeline.

    // The positions of the calls whose work `step` does, in ascending order.
    std::vector<int64_t> CallsOf(const proto::Step& step) const;
  };
  // How much had been noted when a reader started.
  struct ReaderStart {
    size_t host_spans, executions;
    tarry_annotator annotator;
  };

  const std::optional<ReaderStart>& StartOf(Reader reader) const {
    return starts_[static_cast<size_t>(reader)];
  }

  std::array<std::optional<ReaderStart>, 2> starts_;
  SourceLineHook source_line_ = nullptr;
  std::vector<Span> host_spans_;
  std::optional<int64_t> recording_since_;
  int64_t calls_ = 0;
  int64_t first_call_of_timeline_ = INT64_MAX;  // A position.
  std::vector<Execution> executions_;
  absl::node_hash_set<std::string> texts_;  // What the callers point to.
  absl::node_hash_set<std::vector<Caller>> caller_lists_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_PROFILE_H_
