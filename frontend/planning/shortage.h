// What is said, and what is given up, when a graph fits in memory by no plan.

#ifndef TARRY_FRONTEND_PLANNING_SHORTAGE_H_
#define TARRY_FRONTEND_PLANNING_SHORTAGE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "codegen/program/forecast.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/record/graph.h"
#include "frontend/record/tape.h"
#include "runtime/format/executable.pb.h"

namespace tarry::frontend {

// A graph that ran out of memory, and its smallest plan.
struct Shortage {
  // If not, the memory ran out for a reason that the plan does not show.
  bool is_foreseen() const {
    return forecast.peak_bytes + other_bytes > limit_bytes;
  }

  const Graph& graph;
  const Forecast& forecast;
  int64_t other_bytes = 0;  // Of the tensors that the graph does not use.
  int64_t limit_bytes = 0;
};

// The error for the program: a headline, what needs the memory, and how many
// devices would do. If the shortage is foreseen, it does not depend on
// `failure`, and so is the same in all processes. `target` is null for a graph
// that other devices could not share.
absl::Status ExplainShortage(const Shortage& shortage,
                             const absl::Status& failure, const CutSite& site,
                             const proto::Target* target);

// Marks with `fault` the calls that an eager program would have had no room
// for, and all that depends on them. A training step that loses any gradient or
// update loses them all. Returns false if it finds no such call.
bool FailWhatDoesNotFit(const Shortage& shortage,
                        const std::shared_ptr<Fault>& fault);

const Type& LargestOutput(const TapeNode& node);

// Adds `text` to the first line of the message.
absl::Status AppendToHeadline(const absl::Status& status,
                              std::string_view text);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_PLANNING_SHORTAGE_H_
