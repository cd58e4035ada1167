// The protocol that keeps the processes of a mesh running the same graphs.
//
// The processes record the same operations, but may differ in which results are
// still alive, and in which values they read. A process that has seen a tape's
// functions before launches the graph that was agreed then, and the runtime's
// asynchronous vote confirms it. If the tape is new, or if the vote fails and
// so nothing has changed, the processes negotiate. Each sends its sync point,
// and they agree on a graph, let one of them go on alone, or report a mismatch.
//
// The vote also covers the graph's plan. A plan that depends on the memory, or
// that splits arrays, is chosen in a negotiation, for the least budget of all.
//
// A program may also wait outside tarry, say for a file, while another process
// needs its answer. After a timeout that process summons the others. A watchdog
// thread answers that the program is absent, and serves its shards of split
// tensors. The summoner then goes ahead alone. A waiting program cannot be told
// from a slow one, so one that reaches the same sync points later goes ahead
// alone there too.

#ifndef TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_PROTOCOL_H_
#define TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_PROTOCOL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "frontend/compile/plan_selector.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/distributed/lockstep/agreement.h"
#include "frontend/distributed/lockstep/sync_points.h"
#include "frontend/distributed/lockstep/value_hash.h"
#include "frontend/record/graph.h"
#include "frontend/record/tape.h"
#include "frontend/session/session.h"
#include "mesh/client/member.h"
#include "runtime/client/client.h"
#include "support/lru_cache.h"

namespace tarry::frontend::lockstep {

// Whether this process lacks a part of `value`. Below, such a value is called
// split. One that is divided only among each host's devices is not.
inline bool SpansHosts(const Value& value) {
  return value.array &&
         value.array->sharding().value_or(Sharding()).splits[kHostAxis];
}

// Undoes `Protocol::MakeWhole`. Returns whether any value had a copy.
bool DropLocalCopies(std::span<Value* const> values);

// The methods that take a session negotiate, and so need an idle client.
// Interrupting one aborts the mesh.
class Protocol {
 public:
  // How long a process waits for the others before it summons them.
  static constexpr absl::Duration kSummonTimeout = absl::Seconds(5);

  Protocol(mesh::Member& mesh, runtime::Client& client)
      : mesh_(mesh), client_(client) {}

  // Ends with the negotiation that another thread is in. Null if there is none.
  const std::shared_ptr<runtime::Event>& busy() const { return busy_; }

  // --- Recording. ---

  // Whether the last few calls are a new sequence. Processes usually diverge at
  // a new sequence, so its source line is worth keeping.
  bool IsNewSequence(const Function& function);
  void NoteUpload(Value& value, const void* data,
                  std::optional<int64_t> part_dim,
                  const std::string& source_line);

  // --- Cutting, for a reason that need not hold in all processes. ---

  // Whether all processes cut here when the tape last had these functions.
  bool IsKnownCommonCut(const Tape& tape, const CutSite& site);
  // Asks the others whether they cut here too. Returns `kTogether`, `kAlone`,
  // `kAhead` or `kPostpone`.
  absl::StatusOr<Decision> ProposeCut(Session& session, const Tape& tape,
                                      const CutSite& site);
  // After `Decision::kPostpone`: the size of the tape at which to try again.
  int64_t postponed_size() const { return postponed_size_; }

  // --- Launching. ---

  // Turns the process's own `graph` into the common one, if that is known.
  std::optional<LocalWork> ApplyKnownAgreement(const Tape& tape, Graph& graph);
  struct Outcome {
    // `kAlone`, `kAhead`, or `kTogether`, after which `ApplyKnownAgreement`
    // succeeds.
    Decision decision;
    bool needs_plan = false;  // Whether all must call `PlanTogether` next.
  };
  absl::StatusOr<Outcome> Negotiate(Session& session, const Tape& tape,
                                    const CutSite& site, const Graph& own,
                                    bool needs_plan);
  absl::Status PlanTogether(Session& session, PlanSelector selector);
  // Only votes, for a common graph that has nothing to compute.
  absl::StatusOr<runtime::Execution> ExecuteEmpty();
  // For each common graph that has run.
  void NoteCommitted(const Graph& graph);

  // --- Programs that are absent. ---

  // For each point at which the program may have to wait for the others.
  void NoteArrival(int64_t steps, const CutSite& site, bool fits_alone);
  // Changes with each arrival and each upload.
  int64_t activity() const { return activity_; }
  // Summons the others if the program has been idle for long enough.
  void SummonIfOverdue(absl::Duration idle_time);
  bool IsSummoned() const;
  // Takes part in one round for the program.
  absl::Status AnswerAbsent(Session& session);
  // Whether others may repeat what this process now computes alone.
  bool is_ahead() const { return !history_.went_ahead().empty(); }

  // --- Split tensors, and leaving. ---

  // Gives each split value among `arguments` its `mesh.local_copy`.
  absl::Status MakeWhole(Session& session, std::span<Value* const> arguments,
                         const std::string& source_line);

  // The bytes of a split value. The other processes send their shards, even if
  // they are not reading it.
  absl::StatusOr<std::shared_ptr<const std::byte>> Gather(
      Session& session, const Value& value, const std::string& source_line);
  // Serves gathers until all processes leave, or one needs more than that.
  absl::Status Leave(Session& session);
  // Called after `Leave`. Returns whether the program still holds a split
  // value.
  bool ForgetSplitValues();

 private:
  class Negotiation;
  class MeshPeers;

  static constexpr size_t kCacheCapacity = 1 << 14;

  // All programs end the same steps, and upload the same parts.
  int64_t position() const { return steps_ + parts_; }

  mesh::Member& mesh_;
  runtime::Client& client_;
  std::shared_ptr<runtime::Event> busy_;

  uint64_t recent_calls_ = 0;  // A rolling hash.
  LruCache<uint64_t, bool> sequences_{kCacheCapacity};
  absl::node_hash_set<std::string> source_lines_;
  std::string last_line_;
  int64_t parts_ = 0;

  int64_t steps_ = 0;  // Includes a step that is being launched.
  int64_t activity_ = 0;
  bool fits_alone_ = true;
  bool others_absent_ = false;  // At the last sync point.
  // Until the next common graph: the sync points that this process has left
  // by itself, and the split arrays that the others need if they follow.
  SyncPoint history_;
  std::vector<std::shared_ptr<runtime::Array>> kept_for_followers_;

  // The processes need not hold the same entries in these two. A miss leads to
  // a negotiation, which the others join when their vote fails.
  LruCache<uint64_t, bool> common_cuts_{kCacheCapacity};
  LruCache<uint64_t, Agreement> agreements_{kCacheCapacity};
  int64_t postponed_size_ = 0;

  // The split arrays that another process may ask for. Those of the last graph
  // are kept if that is cheap, since this process may have gone on without
  // them.
  absl::flat_hash_map<ValueHash, std::weak_ptr<runtime::Array>> split_;
  std::vector<std::shared_ptr<runtime::Array>> kept_;
  size_t split_to_prune_ = 0;
};

}  // namespace tarry::frontend::lockstep

#endif  // TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_PROTOCOL_H_
