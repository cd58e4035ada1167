// Counters and failures of finished executions.

#ifndef TARRY_RUNTIME_CLIENT_LOCAL_EXECUTION_LOG_H_
#define TARRY_RUNTIME_CLIENT_LOCAL_EXECUTION_LOG_H_

#include <cstdint>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "runtime/execute/completion.h"
#include "runtime/execute/counters.h"
#include "runtime/execute/invocation.h"

namespace tarry::runtime {

class ExecutionLog {
 public:
  explicit ExecutionLog(int device_count) : dot_flops_(device_count) {}

  // The host runs ahead of a GPU, so it may have issued executions that follow
  // a failed one. They are marked as skipped here.
  // `array_bytes` were to lie on the first device during the execution.
  void RecordOutcome(const LoadedExecutable& loaded, int64_t generation,
                     int64_t array_bytes, Outcome& outcome);

  Counters counters() const;
  void Reset();
  void ResetPlannedPeak(int64_t bytes);

 private:
  mutable absl::Mutex mutex_;
  int64_t failed_generation_ = -1;
  Counters counters_;
  std::vector<int64_t> dot_flops_;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_LOCAL_EXECUTION_LOG_H_
