// Runs tapes in order, and keeps the commit rule when one fails.

#ifndef TARRY_FRONTEND_EXECUTOR_H_
#define TARRY_FRONTEND_EXECUTOR_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "frontend/cache.h"
#include "frontend/graph.h"
#include "frontend/journal.h"
#include "frontend/lockstep/lockstep.h"
#include "frontend/ranks/agenda.h"
#include "frontend/rollback.h"
#include "frontend/session.h"
#include "frontend/step_log.h"
#include "frontend/tape.h"
#include "runtime/client.h"

namespace tarry::frontend {

// A tape is kept until its execution has ended well. After a failure, the
// values at fault are marked, and that tape and all later ones run again
// without them. So no method returns an execution's error: a wait can only be
// interrupted.
class Executor {
 public:
  // `open` is the tape that is being recorded.
  Executor(runtime::Client& client, ExecutableCache& cache, Journal& journal,
           const Tape& open)
      : client_(client), cache_(cache), journal_(journal), open_(open) {}

  // `own_cache` is for what this process runs alone.
  void WorkInMesh(lockstep::Lockstep& lockstep, ExecutableCache& own_cache) {
    lockstep_ = &lockstep;
    own_cache_ = &own_cache;
  }

  // After `WorkInMesh`, and in its place.
  void WorkAsRank(runtime::Mesh& mesh) {
    lockstep_ = nullptr;
    rank_of_ = &mesh;
  }

  void Submit(Tape tape, CutSite site, int64_t step, bool alone = false,
              ranks::Clearances clearances = {});

  // Each of these first launches all that has been submitted.
  absl::Status Launch(Session& session) { return Await(session, 0); }
  absl::Status Await(Session& session, int64_t launch);
  absl::Status Drain(Session& session) { return Await(session, INT64_MAX); }

  // Changes whenever values lose their arrays, or storages their values.
  int64_t setbacks() const { return setbacks_; }

  // Whether the calls up to `position`, which have been submitted, have run.
  bool HasEnded(int64_t position) const;

  StepLog& steps() { return steps_; }
  // Forgets the steps that no failure can undo any more.
  void CommitSteps();

  std::optional<Rollback>& rollback() { return rollback_; }
  // The first fault that has not been reported and still marks a value.
  std::shared_ptr<Fault> UnreportedFault();
  // One bad input may fail several checks, so the report of one fault stands
  // for all those of its thread.
  void NoteReported(const Fault& fault);
  // Of values that were marked elsewhere, and that later tapes may read.
  void Expect(const std::shared_ptr<Fault>& fault) { faults_.push_back(fault); }

  // Whether a submitted collective is not yet known to have run.
  bool OwesCollectives() const;
  // Why the latest collective that could not run did not.
  std::shared_ptr<Fault> LostCollective() const { return lost_collective_; }

 private:
  struct Piece {
    std::shared_ptr<Tape> tape;
    ExecutableCache::Occasion occasion;
    // Unless empty, this is a trial of only these values; the tape follows.
    std::vector<Value*> trial;
    bool alone = false;            // Without the other processes of a mesh.
    ranks::Clearances clearances;  // Of the collectives that it is to run.

    Graph graph;
    int64_t launch = 0;
    std::shared_ptr<runtime::Event> event;  // Null if there was nothing to run.

    // In a mesh.
    lockstep::Remainder remainder;
    bool disputed = false;    // Its last vote failed.
    bool negotiated = false;  // Since then.
    int strikes = 0;          // Votes that failed even so.
  };

  void Retire();
  bool HasRoom() const;
  // Returns false if earlier work has to end first.
  bool TryToLaunchNext(Session& session);
  Graph GraphOf(const Piece& piece) const;
  absl::Status Execute(Session& session, Piece& piece);
  // Null unless a profile is being taken.
  static std::shared_ptr<runtime::Timing> TimingOf(Session& session,
                                                   const Piece& piece);
  absl::StatusOr<runtime::Execution> ExecuteOnOwn(Session& session,
                                                  Piece& piece);

  // For the first of `waiting_`.
  void BlameCheck(const absl::Status& status, int64_t origin);
  void Isolate(const absl::Status& status);
  void Blame(const Node& node, const absl::Status& status);
  std::shared_ptr<Fault> NewFault(absl::Status status);

  // In executor_mesh.cc. `Align` makes a piece's graph one that it can run, or
  // marks faults, or finds that it has to be negotiated.
  enum class Alignment : uint8_t { kReady, kChanged, kUnknown };
  Alignment Align(Piece& piece);
  Alignment AlignAlone(Piece& piece);
  absl::Status Negotiate(Session& session);
  absl::StatusOr<runtime::Execution> ExecuteInMesh(Session& session,
                                                   Piece& piece);
  // Returns whether no value of the first of `waiting_` is to blame.
  bool Reconsider(const absl::Status& failure);

  // In executor_ranks.cc. `VetCollectives` drops those of `piece` unless all of
  // them can run, and returns whether it did.
  bool VetCollectives(Piece& piece);
  void DropCollectives(Piece& piece, const absl::Status& failure);

  runtime::Client& client_;
  ExecutableCache& cache_;
  Journal& journal_;
  const Tape& open_;
  lockstep::Lockstep* lockstep_ = nullptr;
  ExecutableCache* own_cache_ = nullptr;
  runtime::Mesh* rank_of_ = nullptr;
  std::shared_ptr<Fault> lost_collective_;

  std::deque<Piece> launched_, waiting_;
  int64_t launches_ = 0;
  int64_t awaited_ = 0;  // The last launch that had to be waited for.
  int64_t setbacks_ = 0;
  int64_t splits_left_ = 0;
  StepLog steps_;
  std::optional<Rollback> rollback_;
  std::vector<std::weak_ptr<Fault>> faults_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTOR_H_
