// The processes of a mesh record the same tape, but may hold different values
// of it alive. They agree on the union of their live sets, and run one graph.

#ifndef TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_AGREEMENT_H_
#define TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_AGREEMENT_H_

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "frontend/compile/peers.h"
#include "frontend/distributed/lockstep/messages.pb.h"
#include "frontend/distributed/lockstep/sync_points.h"
#include "frontend/record/graph.h"
#include "frontend/record/tape.h"

namespace tarry::frontend::lockstep {

// The results and donations that a process would choose for a tape by itself.
// Unlike a graph, this stays valid when more is recorded.
struct LiveSet {
  explicit LiveSet(const Graph& own);

  std::vector<Value*> results;
  std::vector<std::pair<const Value*, const Value*>> donations;  // To, from.
};

// The results and donations of the common graph. They are indices, so an
// agreement also serves later tapes that call the same functions.
struct Agreement {
  bool keeps_own_graph = true;
  std::vector<int32_t> results;  // Indices into `PendingValues`.
  std::vector<std::pair<int32_t, int32_t>> donations;  // Result, argument.
};

// The three stages of an agreement. Each takes what all processes sent in the
// stage before.
NeededValues FindNeededValues(const Tape& tape, const LiveSet& live,
                              const SyncPoints& points);
Proposal MakeProposal(const Tape& tape, const LiveSet& live,
                      const SyncPoints& points,
                      std::span<const NeededValues> needs,
                      Agreement& agreement);
// Returns false if the proposals cannot be reconciled.
bool AddDonations(std::span<const Proposal> proposals, Agreement& agreement);

// What a process has to do besides the common graph.
struct LocalWork {
  std::vector<int> preserved;   // As in `runtime::ExecuteOptions`.
  std::vector<Value*> results;  // To compute alone, afterwards.
};

// Turns the process's own graph into the common one.
LocalWork Apply(const Agreement& agreement, const Tape& tape, Graph& graph);

// The terms of the common graph's plan: one process's, and those that suit all.
PlanTerms ToMessage(const Terms& terms);
Terms CommonTerms(std::span<const PlanTerms> all);

}  // namespace tarry::frontend::lockstep

#endif  // TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_AGREEMENT_H_
