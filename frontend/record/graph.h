// The part of a tape that has to run, and the keys of its executable.

#ifndef TARRY_FRONTEND_RECORD_GRAPH_H_
#define TARRY_FRONTEND_RECORD_GRAPH_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "frontend/record/function.h"
#include "frontend/record/tape.h"
#include "frontend/record/types.h"

namespace tarry::frontend {

struct Padding;

// Points into the tape that it was made from.
struct Graph {
  // An input of a node: an argument, or else the `index`th of all the nodes'
  // outputs. The index is -1 for an input that goes unused.
  struct Source {
    int32_t index = -1;
    bool argument = false;
  };
  struct Result {
    Value* value = nullptr;
    int32_t output = 0;  // Among all the nodes' outputs.
    int32_t donor = -1;  // An argument.
    // As in `Value`. Without one, a result lies as its donor does.
    std::optional<Sharding> placement;
  };

  struct Offset {
    int32_t scalar = 0;
    uint64_t value = 0;
  };

  // Leaves out the `unread_donors`. Their results still lie as they do.
  void DropUnreadDonors();

  const Tape* tape = nullptr;
  std::vector<const TapeNode*> nodes;
  std::vector<Source> sources;  // The inputs of each node, in order.
  std::vector<Value*> arguments;
  // How many of the last arguments are there only to donate their memory.
  int32_t unread_donors = 0;
  // The arguments that nothing reads afterwards, but that are no donors.
  std::vector<int32_t> spent_arguments;
  std::vector<uint64_t> scalars;
  std::vector<Offset> offsets;  // The scalars that are offsets of views.
  std::vector<Result> results;
  Cost cost;
  bool deterministic = false;      // As in `proto::Target`.
  bool replicate_results = false;  // As in `CompileOptions`.
  // The number of nodes before the last of `Tape::reads`; 0 if there is none.
  int32_t read_point = 0;
  // If set, the graph is compiled for bounds on its sizes, and `scalars` ends
  // with the values of its symbols. See frontend/bounds/padding.h.
  std::shared_ptr<const Padding> padding;

  // Three hashes, from coarse to fine: of the names of the functions; of the
  // functions and their wiring; and of those with the results and donors.
  uint64_t op_names_hash = 0;
  Fingerprint computation;
  Fingerprint key;
};

// Hashes its `computation`, its `results`, its two flags and its read point.
Fingerprint KeyOf(const Graph& graph);

// Computes the pending values of `tape` that are held, or that one of the
// `later` tapes needs.
Graph LiveGraph(const Tape& tape, std::span<const Tape* const> later);

// Drops the arrays of a launched graph's results that nothing needs any more,
// such as gradients after `zero_grad`. `next` is the only tape after its own.
void FreeDeadResults(const Graph& graph, const Tape& next);

// Computes only the pending values among `wanted`, and donates nothing.
Graph PartialGraph(const Tape& tape, std::span<Value* const> wanted);

// Appends a copy of `graph`, which is part of `from` and has one result, to
// `to`. Returns the copy of that result.
ValuePtr CloneGraph(const Graph& graph, const Tape& from, Tape& to);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_GRAPH_H_
