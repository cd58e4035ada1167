// The coordinator of a process that decides by itself what to run.

#ifndef TARRY_FRONTEND_EXECUTE_ALONE_H_
#define TARRY_FRONTEND_EXECUTE_ALONE_H_

#include <cstdint>
#include <deque>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/compile/padding_policy.h"
#include "frontend/execute/coordinator.h"
#include "frontend/execute/executor.h"

namespace tarry::frontend {

// Whether no job has been launched that is yet to be retired.
bool IsIdle(Executor& executor);

// Prepares a job that runs in this process alone. If that leaves it without a
// plan, `PlanSelector::Select` may be called at once.
Coordinator::Readiness PrepareAlone(Executor& executor, PlanSelector selector);

class AloneCoordinator : public Coordinator {
 public:
  // `cache` is one of those in the executor's `DeviceContext`.
  AloneCoordinator(Executor& executor, ExecutableCache& cache)
      : executor_(executor),
        client_(*executor.devices().client),
        cache_(cache) {}

  Memory memory() const override;
  bool IsShortOfMemory(int64_t upload_bytes) const override;
  absl::StatusOr<HostBytes> Fetch(Session& session, Value& value) override;
  absl::StatusOr<bool> MakeRoom(Session& session,
                                int64_t upload_bytes) override;
  Readiness Prepare(Job& job) override;
  absl::StatusOr<runtime::Execution> Execute(Session& session,
                                             Job& job) override {
    return Run(session, job, {});
  }
  bool ShouldRetry(std::deque<Job>& waiting,
                   const absl::Status& failure) override;

 protected:
  // Padded arrays cannot take part in collectives with other processes.
  virtual bool may_pad() const { return cache_.may_optimize(); }
  Executor& executor() const { return executor_; }
  absl::StatusOr<runtime::Execution> Run(Session& session, Job& job,
                                         runtime::ExecuteOptions options);

 private:
  std::optional<Job::Padded> PaddedFor(Job& job);
  // Runs `job.padded`. After an error the job can still run as it is.
  absl::StatusOr<runtime::Execution> RunPadded(Session& session, Job& job,
                                               runtime::ExecuteOptions options);
  absl::StatusOr<runtime::Execution> Submit(Session& session, Job& job,
                                            Graph& graph, const Plan& plan,
                                            runtime::ExecuteOptions options);
  PlanSelector SelectorFor(Job::Padded& padded) const;
  // Null unless its graphs run on all devices.
  SplittableArrays* splittable() const;
  PlanSelector SelectorFor(Job& job) const;

  // Reads a pending value and leaves the tape open: see read_policy.h. Returns
  // null if that fails, and the tape must be cut after all.
  absl::StatusOr<HostBytes> ReadInStep(Session& session, Value& value);
  // Computes and downloads a copy of `value`. Null if the copy fails.
  absl::StatusOr<HostBytes> ReadOnSide(Session& session, Value& value);
  // The bytes of `preview`; or null if it, or a job up to `launch`, has failed.
  absl::StatusOr<HostBytes> AwaitPreview(
      Session& session, const runtime::Client::Download& preview,
      int64_t launch);

  Executor& executor_;
  runtime::Client& client_;
  ExecutableCache& cache_;
  PaddingPolicy padding_policy_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_ALONE_H_
