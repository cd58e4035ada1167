// How a process agrees with the other processes on what to run.
//
// The `Executor` takes each tape through the same stages, and asks its
// coordinator at each of them:
//
//     recorded -> cut -> prepared -> executed -> committed, or failed
//
// There are three coordinators:
//
// - `AloneCoordinator`: there are no other processes.
// - `LockstepCoordinator`: all run the same graphs, split over their devices.
// - `RankCoordinator`: each runs its own graphs, and only collectives match.

#ifndef TARRY_FRONTEND_EXECUTE_COORDINATOR_H_
#define TARRY_FRONTEND_EXECUTE_COORDINATOR_H_

#include <any>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/compile/optimize_policy.h"
#include "frontend/compile/padding_policy.h"
#include "frontend/compile/plan_selector.h"
#include "frontend/record/graph.h"
#include "frontend/record/tape.h"
#include "frontend/session/session.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

using HostBytes = std::shared_ptr<const std::byte>;

// A tape that has been cut, from then until its execution has committed.
struct Job {
  // What the coordinator keeps with the job. It starts as `State()`.
  template <typename State>
  State& state() {
    if (!coordinator_state.has_value()) coordinator_state = State();
    return std::any_cast<State&>(coordinator_state);
  }

  // A tape that was cut to bound memory runs by itself, or two tapes would hold
  // their memory at once.
  bool runs_alone() const {
    return context.site.reason == CutReason::kUploads ||
           context.site.reason == CutReason::kRound;
  }

  std::shared_ptr<Tape> tape;
  RunContext context;
  // Unless it is empty, the job computes only these values of the tape.
  std::vector<Value*> subset;
  bool local = false;  // Whether it runs without the other processes.
  std::any coordinator_state;
  PlanState plan_state;
  // A job that fails while padded runs again with its own sizes, which its
  // error may have to quote.
  bool may_pad = true;

  // Set anew by each attempt to launch the job.
  Graph graph;
  // If set, this runs in the place of `graph`.
  struct Padded : PaddingPolicy::Choice {
    RunContext context;
    PlanState plan_state;
  };
  std::optional<Padded> padded;
  int64_t launch = 0;
  std::shared_ptr<runtime::Event> event;  // Null if there was nothing to run.
};

// The defaults are those of a process that has nothing to agree on. A method
// that takes a session may release its lock.
class Coordinator {
 public:
  virtual ~Coordinator() = default;

  // --- Recording. ---

  // As in `Sink`.
  virtual bool observes_calls() const { return false; }
  virtual bool WantsSourceLine(const Function&) { return false; }
  virtual void NoteUpload(Session&, Value&, const void* /*data*/,
                          std::optional<int64_t> /*part_dim*/) {}
  // An error rejects `tarry_write_part`.
  virtual absl::Status CheckUploadOfPart() const { return absl::OkStatus(); }

  // --- Memory. Processes that must decide alike ignore how much is in use. ---

  struct Memory {
    int64_t storable_bytes = 0;  // The largest value that is worth storing.
    int64_t used_bytes = 0;      // On all devices that a graph runs on.
  };
  virtual Memory memory() const = 0;
  // Whether an upload might take memory that launched work is about to need.
  virtual bool IsShortOfMemory(int64_t upload_bytes) const = 0;
  // For an upload that has found no room, when no job is left: splits resident
  // arrays if that makes enough. Returns whether it did.
  virtual absl::StatusOr<bool> MakeRoom(Session&, int64_t /*upload_bytes*/) {
    return false;
  }
  // Whether such an upload may wait on the host, since the graph that takes it
  // can make room then.
  virtual bool CanMakeRoomLater(int64_t /*upload_bytes*/) const {
    return false;
  }

  // --- Cutting. ---

  // Whether to cut the open tape, which then becomes the tape of `job`.
  virtual absl::StatusOr<bool> ApproveCut(Session&, Job& /*job*/) {
    return true;
  }
  // Computes and downloads a held value. Returns null if a failure has
  // invalidated values meanwhile, and the read must start again.
  virtual absl::StatusOr<HostBytes> Fetch(Session& session, Value& value) = 0;

  // --- Launching. ---

  // If not null, nothing may be launched or retired until this event ends.
  virtual std::shared_ptr<runtime::Event> busy() const { return nullptr; }

  enum class Readiness : uint8_t {
    kReady,
    kFaultsMarked,  // The job's graph must be built again.
    // The launched jobs must end. If there are none, `Negotiate` is called.
    kMustNegotiate,
  };
  // May replace the graph of `job`, or mark the values that cannot be computed.
  virtual Readiness Prepare(Job&) { return Readiness::kReady; }
  // Called after `kMustNegotiate`, once no launched job is left.
  virtual absl::Status Negotiate(Session&, Job&) { return absl::OkStatus(); }
  // Compiles and queues the graph. The event is null if nothing has to run.
  virtual absl::StatusOr<runtime::Execution> Execute(Session& session,
                                                     Job& job) = 0;
  // A job that must run directly after one that has just been launched.
  virtual std::optional<Job> FollowUp(Job&) { return std::nullopt; }
  virtual void NoteCommitted(const Job&) {}

  // --- Failing. ---

  // Whether to leave a failure unhandled until the program waits for its job.
  virtual bool DefersFailure(const absl::Status&) const { return false; }
  // Called when the first of the `waiting` jobs has failed. Returns true if
  // none of its values is at fault, so that it is simply prepared again.
  virtual bool ShouldRetry(std::deque<Job>& /*waiting*/, const absl::Status&) {
    return false;
  }
  // Fails the explicit collectives of a job that cannot run as it is. Returns
  // whether it had any.
  virtual bool FailCollectives(Job&, const absl::Status&) { return false; }
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_COORDINATOR_H_
