// What happens after an execution fails.
//
// A failed execution changes nothing, and its tape is kept. Recovery finds the
// values at fault and marks them, so that the tape and all later ones can run
// again without them. If a marked value was to be written to a tensor, a
// `Rollback` begins. The program gets the error when it reads a marked value,
// syncs, or ends a step.

#ifndef TARRY_FRONTEND_EXECUTE_RECOVERY_H_
#define TARRY_FRONTEND_EXECUTE_RECOVERY_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "frontend/api/api.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/execute/coordinator.h"
#include "frontend/execute/failure_predictor.h"
#include "frontend/execute/rollback.h"

namespace tarry::frontend {

struct DeviceContext;

class Recovery {
 public:
  using FaultPtr = std::shared_ptr<Fault>;

  explicit Recovery(Journal& journal) : journal_(journal) {}

  // The devices whose plans explain a lack of memory. They may be null.
  void SetDevices(const DeviceContext* devices);
  // Whether a call makes a value so large that the error for a lack of memory
  // may name it. Looking up its line then costs little beside computing it.
  bool WantsSourceLine(const Function& function) const {
    return function.cost.largest_bytes >= least_named_bytes_;
  }

  // --- Marking faults. ---

  // Handles the failure of the first of the `waiting` jobs: marks the values at
  // fault, or queues smaller jobs that will find them.
  void Isolate(std::deque<Job>& waiting, Coordinator& coordinator,
               const absl::Status& failure,
               std::optional<int64_t> failed_check = {});
  FaultPtr NewFault(const Job& job, absl::Status status);
  // Marks the pending outputs of one call, or all results of the job's graph.
  FaultPtr FailCall(const Job& job, const TapeNode& node, absl::Status status);
  void FailResults(const Job& job, absl::Status status);
  // For a fault that was made elsewhere, whose values later tapes may read.
  void Track(const FaultPtr& fault) { faults_.push_back(fault); }

  // Propagates faults through a job that is about to be launched, and undoes
  // its writes if need be. Returns false if launched jobs must end first.
  bool Prepare(const Job& job, bool has_launched_jobs);

  // Changes whenever values lose their arrays, or storages their values.
  int64_t invalidations() const { return invalidations_; }
  void NoteInvalidation() { ++invalidations_; }

  // --- Reporting. A fault that is returned is null if there is none. ---

  bool is_rolling_back() const { return rollback_ && !rollback_->IsObsolete(); }
  FaultPtr RollbackFault() const {
    return is_rolling_back() ? rollback_->fault() : nullptr;
  }
  // The same, but only if the rollback undoes writes of this thread.
  FaultPtr OwnRollbackFault() const;
  // The first fault that has not been reported and still marks a value.
  FaultPtr UnreportedFault() const;

  // Completes any rollback, and returns the error for the program. No job may
  // be left, and `open` is the tape that is being recorded.
  absl::Status Report(const Fault& fault, Tape& open);
  // The error of a rollback that undid this thread's writes, but was reported
  // to another thread. It is returned once.
  absl::Status TakeMissedError();
  bool has_reported_mesh_failure() const { return reported_mesh_failure_; }

  // --- Training steps. ---

  int64_t steps() const { return steps_; }  // Submitted, and not undone.
  void CountStep() { ++steps_; }
  void NoteUpdate(Update update) { open_updates_.push_back(update); }
  // Forgets the updates that end before `position`, unless a rollback needs
  // them.
  void CommitUpdates(int64_t position);
  FailurePredictor& predictor() { return predictor_; }

  // As in the C API.
  int64_t OldestOpenUpdate() const;
  int64_t TakeUndoneUpdate();
  tarry_fate FateOf(const Storage& storage) const;

  // Releases the values that it holds, before the devices are closed.
  void Shutdown();

 private:
  // The error for a tape that has run out of memory. What is left of the tape
  // may do so again, and then shares that error.
  struct Overflow {
    std::weak_ptr<Tape> tape;
    absl::Status status;
    std::weak_ptr<Fault> fault;
    int64_t rounds = 0;
  };

  // Explains the lack of memory in `overflow_`. Returns whether the graph's
  // plan has shown which calls are at fault, and they are marked.
  bool FailByPlan(const Job& job, const absl::Status& failure);
  void Bisect(std::deque<Job>& waiting);
  void Blame(Job& job, Coordinator& coordinator, const TapeNode& node,
             const absl::Status& failure);
  // One bad input may fail several checks, so reporting one fault also counts
  // for the other faults of its thread.
  void NoteReported(const Fault& fault);

  Journal& journal_;
  const DeviceContext* devices_ = nullptr;
  int64_t least_named_bytes_ = int64_t{1} << 16;
  Overflow overflow_;
  std::vector<std::weak_ptr<Fault>> faults_;
  std::optional<Rollback> rollback_;
  int64_t invalidations_ = 0;
  int64_t bisections_left_ = 0;

  // Where each thread failed, by the latest report.
  std::vector<ProgramPoint> failure_points_;
  absl::flat_hash_map<ThreadId, absl::Status> missed_errors_;
  bool reported_mesh_failure_ = false;

  int64_t steps_ = 0;
  std::vector<Update> open_updates_;
  std::vector<int64_t> undone_updates_;  // Where each began.
  FailurePredictor predictor_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_RECOVERY_H_
