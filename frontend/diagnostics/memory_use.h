// What a graph's memory is for, in the user's terms. The error for a lack of
// memory, `explain` and `plan` all show it:
//
//   weights          148.6 MiB
//   gradients        148.6 MiB
//   optimizer state  297.2 MiB
//   activations       12.0 MiB
//
//   96.0 MiB of optimizer state: 24 of f32[2048, 512], from lerp at train.py:9

#ifndef TARRY_FRONTEND_DIAGNOSTICS_MEMORY_USE_H_
#define TARRY_FRONTEND_DIAGNOSTICS_MEMORY_USE_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "codegen/program/forecast.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/record/graph.h"
#include "frontend/record/tape.h"

namespace tarry::frontend {

// All sizes are those on the busiest device.
struct MemoryUse {
  enum Kind : uint8_t {
    kWeights,
    kGradients,
    kOptimizerState,
    kActivations,   // With the inputs, and scratch memory.
    kOtherTensors,  // Those that are alive, and that the graph does not use.
    kKinds,
  };

  // Tensors of one type, which come from the same operation and line.
  struct Item {
    Kind kind = kActivations;
    int64_t bytes = 0;  // Of all of them.
    int64_t count = 0;
    std::string type;
    std::string source;  // Such as "addmm at train.py:7". It may be empty.
  };

  int64_t total_bytes() const;
  // The time that the limit costs in each run, by the compiler's estimate.
  double lost_seconds() const;

  std::array<int64_t, kKinds> bytes = {};
  int64_t limit_bytes = 0;
  std::vector<Item> largest;
  // As in `Forecast`.
  double seconds = 0, recompute_seconds = 0, unlimited_seconds = 0;
};

MemoryUse MemoryUseOf(const Graph& graph, const Forecast& forecast,
                      int64_t other_bytes, int64_t limit_bytes);

// The number of the node that makes `tensor`, or -1 if it is not known.
class Origins {
 public:
  explicit Origins(const Graph& graph);
  int32_t Of(const HeldTensor& tensor) const;

 private:
  std::vector<int32_t> of_results_;
};

MemoryUse::Kind KindOf(Role role);
// The highest role among the outputs of `node`.
Role RoleOf(const Tape& tape, const TapeNode& node);

// A table of the kinds and a list of the largest items, in whole lines.
std::string Tabulate(const MemoryUse& use);
// Adds the peak, and what the limit costs, to what `explain` says of a graph.
void Annotate(CompilationRecord& record, const MemoryUse& use);

// Gives `role` to what the calls from `position` on have made.
void AssignRole(const Tape& tape, int64_t position, Role role);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_MEMORY_USE_H_
