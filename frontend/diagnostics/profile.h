// Where the time went, on the host and on each device.

#ifndef TARRY_FRONTEND_DIAGNOSTICS_PROFILE_H_
#define TARRY_FRONTEND_DIAGNOSTICS_PROFILE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/node_hash_set.h"
#include "absl/status/statusor.h"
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

  using SourceLineHook = void (*)(char* text, int64_t capacity);

  explicit Profile(SourceLineHook source_line) : source_line_(source_line) {}

  // The hook for recorded calls. Null means the host's hook.
  SourceLineHook source_line() const { return source_line_; }

  void NoteCall();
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
  absl::StatusOr<std::vector<Row>> Report(const std::string& path,
                                          std::span<const std::string> devices,
                                          bool has_peers);

 private:
  struct Span {
    Activity activity;
    int64_t begin, end;
  };
  struct Execution {
    std::shared_ptr<runtime::Timing> timing;
    const std::vector<Caller>* callers;
  };

  const SourceLineHook source_line_;
  std::vector<Span> host_spans_;
  std::optional<int64_t> recording_since_;
  int64_t calls_ = 0;
  std::vector<Execution> executions_;
  absl::node_hash_set<std::string> texts_;  // What the callers point to.
  absl::node_hash_set<std::vector<Caller>> caller_lists_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_PROFILE_H_
