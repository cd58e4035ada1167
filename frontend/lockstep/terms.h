// How a process's own graph for a tape becomes the one that all of them run.

#ifndef TARRY_FRONTEND_LOCKSTEP_TERMS_H_
#define TARRY_FRONTEND_LOCKSTEP_TERMS_H_

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "frontend/graph.h"
#include "frontend/lockstep/stop.pb.h"
#include "frontend/lockstep/stops.h"
#include "frontend/tape.h"

namespace tarry::frontend::lockstep {

// What a process would do with a tape by itself. Unlike a graph, this stays
// valid when more is recorded.
struct Wishes {
  explicit Wishes(const Graph& own);

  std::vector<Value*> results;
  std::vector<std::pair<const Value*, const Value*>> donations;  // To, from.
};

// These name no value, and so serve again for a tape of the same outline.
struct Terms {
  bool as_wished = true;
  std::vector<int32_t> results;  // Among the tape's pending values.
  std::vector<std::pair<int32_t, int32_t>> donations;  // Result, argument.
};

// The three stages of a negotiation, each from what all said in the one before.
Needs FindNeeds(const Tape& tape, const Wishes& wishes, const Stops& stops);
Draft MakeDraft(const Tape& tape, const Wishes& wishes, const Stops& stops,
                std::span<const Needs> needs, Terms& terms);
// Returns false if the drafts cannot be reconciled.
bool AddDonations(std::span<const Draft> drafts, Terms& terms);

// What a process has to do besides the common graph.
struct Remainder {
  std::vector<int> preserved;  // As in `runtime::ExecuteOptions`.
  std::vector<Value*> extras;  // To compute alone, afterwards.
};

// Turns the process's own graph into the common one.
Remainder Apply(const Terms& terms, const Tape& tape, Graph& graph);

}  // namespace tarry::frontend::lockstep

#endif  // TARRY_FRONTEND_LOCKSTEP_TERMS_H_
