// The sink that runs recorded work: it cuts the open tape, and launches the
// jobs in order.

#ifndef TARRY_FRONTEND_EXECUTE_EXECUTOR_H_
#define TARRY_FRONTEND_EXECUTE_EXECUTOR_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/execute/activation_policy.h"
#include "frontend/execute/coordinator.h"
#include "frontend/execute/device_context.h"
#include "frontend/execute/early_launcher.h"
#include "frontend/execute/recovery.h"
#include "frontend/execute/sink.h"

namespace tarry::frontend {

// A failed execution is handed to `Recovery`, and its error reaches the program
// only through `Report`. So a wait for jobs fails only if it is interrupted.
class Executor final : public Sink {
 public:
  Executor(Recorder& recorder, Journal& journal, DeviceProvider& provider)
      : recorder_(recorder),
        journal_(journal),
        provider_(provider),
        recovery_(journal) {}

  // Opens the devices, unless they are open.
  absl::Status Start(Session& session);
  bool started() const { return devices_ != nullptr; }
  // Finishes all jobs, and lets the next `Start` open the same devices anew.
  // Values keep their arrays, which must not be split over other processes.
  absl::Status Stop(Session& session);
  // Cancels the compilations in the background, and waits for the one that has
  // begun.
  absl::Status StopOptimizing(Session& session);
  // Closes the devices. No job may be left.
  void Shutdown();

  Recorder& recorder() { return recorder_; }
  Journal& journal() { return journal_; }
  Recovery& recovery() { return recovery_; }
  ActivationPolicy& activations() { return activations_; }
  EarlyLauncher& early_launcher() { return early_launcher_; }
  // These three need `started()`.
  DeviceContext& devices() { return *devices_; }
  Coordinator& coordinator() { return *devices_->coordinator; }
  void SetCoordinator(std::unique_ptr<Coordinator> coordinator);

  bool WantsSourceLine(const Function& function) override {
    return coordinator().WantsSourceLine(function);
  }
  absl::Status NoteUpload(Session& session, const tarry_view& target,
                          const ValuePtr& value, const void* data,
                          std::optional<int64_t> part_dim) override;
  absl::Status Cut(Session& session, CutReason reason) override;
  absl::Status EndStep(Session& session, int64_t update) override;
  absl::Status Read(Session& session, const tarry_view& view,
                    void* data) override;

  // Says that the program times its work, which may then not be dropped as
  // dead.
  void NoteTiming() { timed_at_ = EndOfTape(); }

  // Launches the stages of the open tape that can run, if it can be guessed.
  void LaunchEarly(Session& session);
  // Drops those stages, and waits until their memory is free.
  absl::Status FreeHeadStart(Session& session);

  // Queues `job`, with `tape` as its tape.
  void Submit(Tape tape, Job job);
  // Each of these first launches all jobs that have been submitted.
  absl::Status Launch(Session& session) { return Await(session, 0); }
  absl::Status Await(Session& session, int64_t launch);
  absl::Status Drain(Session& session);
  // Launches only what `value` depends on, if that saves waiting for much else.
  absl::Status LaunchDependencies(Session& session, const Value& value);
  // Whether the calls up to `position`, which have been submitted, have run.
  bool HasEnded(int64_t position) const;
  // Whether `test` holds for a job that is not yet known to have committed.
  bool AnyJob(absl::FunctionRef<bool(Job&)> test);

  // The bytes of a value whose execution has committed.
  absl::StatusOr<HostBytes> Download(Session& session, const Value& value);

  // Finishes all jobs and any rollback, and returns the error for `fault`.
  absl::Status Report(Session& session, std::shared_ptr<Fault> fault);
  // Reports a rollback of this thread's writes, if one has begun.
  absl::Status ReportOwnRollback(Session& session);
  // Cuts through the current sink, and then does the same.
  absl::Status CutAndReport(Session& session, CutReason reason);

 private:
  // Whether the work that such a cut launches may be what the program is
  // timing.
  bool IsTimed(Session& session, CutReason reason) const;
  // The open tape's id and size.
  std::pair<int64_t, int64_t> EndOfTape() const {
    return {recorder_.tape.id(), recorder_.tape.size()};
  }
  void KeepLargeValues(const CutSite& site);
  // Gives the values that were read on the open tape the bytes that were read.
  void KeepValuesRead();
  // Removes the jobs that have committed. Returns whether the next has failed.
  bool RetireCommitted();
  // The same, and handles the first that failed.
  void Retire();
  bool HasRoom() const;
  // Returns false if launched jobs must end first, or the next must negotiate.
  bool TryToLaunchNext(Session& session);
  Graph GraphOf(const Job& job) const;

  Recorder& recorder_;
  Journal& journal_;
  DeviceProvider& provider_;
  std::unique_ptr<DeviceContext> devices_;
  // Kept after `Stop`, since another thread may still be waiting in it.
  std::unique_ptr<DeviceContext> stopped_devices_;
  Recovery recovery_;
  EarlyLauncher early_launcher_;
  ActivationPolicy activations_{*this};
  std::deque<Job> launched_, waiting_;
  // `EndOfTape` when the program last said that it times its work.
  std::optional<std::pair<int64_t, int64_t>> timed_at_;
  std::weak_ptr<Plan> latest_plan_;  // Of the last job that was launched.
  int64_t launches_ = 0;
  int64_t awaited_ = 0;  // The last launch that had to be waited for.
};

// For `runtime::ExecuteOptions`. Null unless a profile is being taken.
std::shared_ptr<runtime::Timing> TimingOf(Session& session, const Job& job);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_EXECUTOR_H_
