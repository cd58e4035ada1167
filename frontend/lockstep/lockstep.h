// Keeps the processes of a mesh running the same graphs.
//
// They record the same operations, but may differ in which results are still
// alive, and in what else they look at. A process that has seen a tape's
// outline before launches the graph that was agreed then, and the runtime's
// vote, which nobody waits for, confirms it. Otherwise, or if the vote fails
// and so nothing has changed, they negotiate: each says where it stands, and
// they settle on a graph, let one of them go ahead alone, or find that they
// disagree for good.
//
// A program may also wait outside tarry, say for a file, while another process
// needs its answer. After a while that process summons the others, and a thread
// answers that the program is absent, and hands over split tensors for it. The
// summoner then goes ahead alone. Nothing tells a waiting program from a slow
// one, so one that does come to the same stops later goes ahead there too.

#ifndef TARRY_FRONTEND_LOCKSTEP_LOCKSTEP_H_
#define TARRY_FRONTEND_LOCKSTEP_LOCKSTEP_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "frontend/graph.h"
#include "frontend/journal.h"
#include "frontend/lockstep/lineage.h"
#include "frontend/lockstep/stops.h"
#include "frontend/lockstep/terms.h"
#include "frontend/session.h"
#include "frontend/tape.h"
#include "mesh/member.h"
#include "runtime/client.h"

namespace tarry::frontend::lockstep {

// The methods that take a session negotiate, and so need an idle client. To
// interrupt one ends the mesh.
class Lockstep {
 public:
  // How long a process waits for the others before it summons them.
  static constexpr absl::Duration kPatience = absl::Seconds(5);

  Lockstep(mesh::Member& mesh, runtime::Client& client)
      : mesh_(mesh), client_(client) {}

  mesh::Member& mesh() const { return mesh_; }
  // Ends with the negotiation that another thread is in. Null if there is none.
  const std::shared_ptr<runtime::Event>& busy() const { return busy_; }

  // --- Recording. ---

  // Whether the last few calls are a new sequence. Where processes part ways
  // one of them mostly is, so its source line is worth keeping.
  bool IsNovel(const Function& function);
  void NoteUpload(Value& value, Name name, const std::string& source_line);
  Name NameParts(const Type& type, int64_t dim) {
    return NameOfParts(type, dim, parts_++);
  }

  // --- Cutting, for a reason that need not hold in all processes. ---

  // Whether they all cut here when the tape last had this outline.
  bool IsMeetingPlace(const Tape& tape, const CutSite& site) const;
  // Together, alone, ahead, or postponed.
  absl::StatusOr<Move> Meet(Session& session, const Tape& tape,
                            const CutSite& site);
  // Corrects the cut policy's `verdict` after a postponement.
  bool ShouldCut(bool verdict, int64_t tape_size);
  void NoteCut() { postponed_until_.reset(); }

  // --- Launching. ---

  // Turns the process's own `graph` into the common one, if that is known.
  std::optional<Remainder> Adopt(const Tape& tape, Graph& graph);
  // Together, once `Adopt` knows the answer; or alone, or ahead.
  absl::StatusOr<Move> Negotiate(Session& session, const Tape& tape,
                                 const CutSite& site, const Graph& own);
  // Only votes, for a common graph that has nothing to compute.
  absl::StatusOr<runtime::Execution> Idle();
  // For each common graph that has run.
  void NoteCommitted(const Graph& graph);

  // --- Programs that are absent. ---

  // For each point at which the program may have to wait for the others.
  void NoteArrival(int64_t steps, const CutSite& site, bool fits_alone);
  // Changes with each of those, and with each upload.
  int64_t activity() const { return activity_; }
  // Does so if the program, standing still for so long, has waited enough.
  void SummonIfOverdue(absl::Duration standstill);
  bool IsSummoned() const;
  // Takes part in one round for the program.
  absl::Status AnswerAbsent(Session& session);
  // Whether others may repeat what this process now computes alone.
  bool is_ahead() const { return !path_.went_ahead().empty(); }

  // --- The rest. ---

  // Gives each split value among `arguments` its `lineage.whole`.
  absl::Status MakeWhole(Session& session, std::span<Value* const> arguments,
                         const std::string& source_line);

  // The bytes of a split value. Processes that are not reading it help.
  absl::StatusOr<std::shared_ptr<const std::byte>> Collect(
      Session& session, const Value& value, const std::string& source_line);
  // Waits, and helps, until all leave or one needs more of this process.
  absl::Status Leave(Session& session);
  // After that. Returns whether the program still holds one.
  bool ForgetSplitValues();

 private:
  class Negotiation;

  // All programs end the same steps, and upload the same parts.
  int64_t position() const { return steps_ + parts_; }

  mesh::Member& mesh_;
  runtime::Client& client_;
  std::shared_ptr<runtime::Event> busy_;

  uint64_t recent_calls_ = 0;  // A rolling hash.
  absl::flat_hash_set<uint64_t> sequences_;
  absl::node_hash_set<std::string> source_lines_;
  std::string last_line_;
  int64_t parts_ = 0;

  int64_t steps_ = 0;  // With one that is being launched.
  int64_t activity_ = 0;
  bool fits_alone_ = true;
  bool others_absent_ = false;  // At the last stop.
  // Until the next common graph: the lists of stops that this process has left
  // by itself, and the split arrays that the others need if they follow.
  Stop path_;
  std::vector<std::shared_ptr<runtime::Array>> kept_for_followers_;

  absl::flat_hash_set<uint64_t> meeting_places_;
  std::optional<int64_t> postponed_until_;  // A size of the tape.
  absl::flat_hash_map<uint64_t, Terms> terms_;

  // The split arrays that another process may ask for. Those of the last graph
  // are kept if that is cheap, since this process may have gone on without
  // them.
  absl::flat_hash_map<Name, std::weak_ptr<runtime::Array>> split_;
  std::vector<std::shared_ptr<runtime::Array>> kept_;
  size_t split_to_prune_ = 0;
};

}  // namespace tarry::frontend::lockstep

#endif  // TARRY_FRONTEND_LOCKSTEP_LOCKSTEP_H_
