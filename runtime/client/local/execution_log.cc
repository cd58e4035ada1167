#include "runtime/client/local/execution_log.h"

#include <algorithm>

#include "absl/algorithm/container.h"

namespace tarry::runtime {

void ExecutionLog::RecordOutcome(const LoadedExecutable& loaded,
                                 int64_t generation, int64_t array_bytes,
                                 Outcome& outcome) {
  absl::MutexLock lock(mutex_);
  if (generation == failed_generation_) outcome = {SkippedError()};
  if (!outcome.status.ok()) {
    failed_generation_ = generation;
    return;
  }
  counters_.executions += loaded.counts.executions;
  counters_.kernel_launches += loaded.counts.kernel_launches;
  counters_.library_calls += loaded.counts.library_calls;
  counters_.collectives += loaded.counts.collectives;
  for (int device = 0; device < std::ssize(dot_flops_); ++device) {
    dot_flops_[device] += loaded.ProgramOf(device).dot_flops();
  }
  counters_.dot_flops = std::ranges::max(dot_flops_);
  counters_.planned_peak_bytes = std::max(
      counters_.planned_peak_bytes,
      array_bytes + loaded.ProgramOf(0).arena_bytes() + loaded.workspace_bytes);
}

Counters ExecutionLog::counters() const {
  absl::MutexLock lock(mutex_);
  return counters_;
}

void ExecutionLog::Reset() {
  absl::MutexLock lock(mutex_);
  counters_ = {};
  absl::c_fill(dot_flops_, 0);
}

void ExecutionLog::ResetPlannedPeak(int64_t bytes) {
  absl::MutexLock lock(mutex_);
  counters_.planned_peak_bytes = bytes;
}

}  // namespace tarry::runtime
