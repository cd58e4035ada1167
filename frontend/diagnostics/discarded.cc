#include "frontend/diagnostics/discarded.h"

#include <algorithm>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "frontend/record/graph.h"
#include "runtime/device/warning.h"

namespace tarry::frontend {

std::vector<Hold> HoldDiscardedResults(const Tape& tape, int64_t most_bytes) {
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
    if (outputs.empty() || std::ranges::any_of(outputs, is_used)) continue;
    most_bytes -= BytesOf(outputs.front()->type);
    if (most_bytes < 0) {
      runtime::WarnOnce(
          "a timing leaves out work whose results nothing uses",
          "they do not all fit in memory; synchronize more often");
      break;
    }
    holds.emplace_back(outputs.front());
  }
  return holds;
}

}  // namespace tarry::frontend
