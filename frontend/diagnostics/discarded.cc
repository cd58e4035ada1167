#include "frontend/diagnostics/discarded.h"

#include <algorithm>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "frontend/record/graph.h"

namespace tarry::frontend {

std::vector<Hold> HoldDiscardedResults(const Tape& tape) {
  if (2 * LiveGraph(tape, {}).cost.bytes > tape.bytes()) return {};
  absl::flat_hash_set<const Value*> inputs;
  for (const TapeNode& node : tape.nodes()) {
    for (const ValuePtr& input : tape.InputsOf(node))
      inputs.insert(input.get());
  }
  const auto is_used = [&](const ValuePtr& value) {
    return value && (inputs.contains(value.get()) || value->holders > 0 ||
                     !value->pending());
  };
  std::vector<Hold> holds;
  for (const TapeNode& node : tape.nodes()) {
    const std::span<const ValuePtr> outputs = tape.OutputsOf(node);
    if (!outputs.empty() && std::ranges::none_of(outputs, is_used))
      holds.emplace_back(outputs.front());
  }
  return holds;
}

}  // namespace tarry::frontend
