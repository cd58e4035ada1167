// The state behind the C API: the open tape, and the executor that runs it.

#ifndef TARRY_FRONTEND_EXECUTE_ENGINE_H_
#define TARRY_FRONTEND_EXECUTE_ENGINE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/api/api.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/diagnostics/profile.h"
#include "frontend/execute/executor.h"
#include "frontend/execute/sink.h"

namespace tarry::frontend {

// The methods are those of frontend/api/api.h.
class Engine {
 public:
  explicit Engine(DeviceProvider& provider)
      : executor_(recorder_, journal_, provider) {
    recorder_.sink = &executor_;
  }

  Executor& executor() { return executor_; }

  absl::Status Record(Session& session, const FunctionPtr& function,
                      const tarry_view* inputs, const tarry_scalar* scalars,
                      const tarry_view* outputs);
  absl::Status Resize(Storage& storage, int64_t bytes);
  absl::Status Upload(Session& session, const tarry_view& view,
                      const void* data, std::optional<int64_t> part_dim);
  absl::Status Download(Session& session, const tarry_view& view, void* data);

  absl::Status Sync(Session& session, bool wait);
  absl::Status MarkStep(Session& session, int64_t update) {
    return recorder_.sink->EndStep(session, update);
  }
  absl::Status MarkRound(Session& session);
  void SetDeterministic(bool on) {
    recorder_.tape.SetDeterministic(on);
    recorder_.cut_policy.SetDeterministic(on);
  }
  int64_t Position() { return recorder_.tape.Advance(); }
  absl::StatusOr<bool> Query(Session& session, int64_t position);

  absl::StatusOr<tarry_metrics> Metrics(Session& session);
  absl::Status ResetMetrics(Session& session);
  absl::Status ResetPeak(Session& session);
  absl::StatusOr<Profile::Report> StopProfile(Session& session,
                                              Profile::Reader reader,
                                              const std::string& path);

  void Shutdown(Session& session);

 private:
  // Uploads `data`. If it does not fit, lets earlier work free its memory
  // first.
  absl::StatusOr<std::shared_ptr<runtime::Array>> UploadArray(
      Session& session, const Type& type, const void* data,
      std::optional<int64_t> part_dim);

  Recorder recorder_;
  Journal journal_;
  Executor executor_;
  int64_t graphs_at_reset_ = 0, kernels_at_reset_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_ENGINE_H_
