#include "frontend/lockstep/aside.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "support/status.h"

namespace tarry::frontend::lockstep {
namespace {

// What is evaluated aside stays on the tape, and may be evaluated again.
constexpr size_t kMostCalls = 16;
constexpr double kFewBytes = 1 << 20;

bool Uses(const Graph& graph, std::string_view primitive) {
  return std::ranges::any_of(graph.nodes, [&](const Node* node) {
    const std::vector<Step>& steps = node->function->steps;
    return std::ranges::find(steps, primitive, &Step::primitive) != steps.end();
  });
}

}  // namespace

bool IsSplit(const Value& value) {
  return value.array && !value.array->placement().value_or(Placement()).whole();
}

bool IsGlance(const Graph& graph, bool always_split, bool mixed_devices) {
  // A scatter may give other bits in each process.
  if (graph.nodes.size() > kMostCalls || Uses(graph, "place") ||
      Uses(graph, "scatter")) {
    return false;
  }
  const bool multiplies = Uses(graph, "dot") || Uses(graph, "convolution");
  if (mixed_devices && (multiplies || Uses(graph, "attention"))) return false;
  int64_t largest_placed = 0, largest_upload = 0;
  for (const Value* argument : graph.arguments) {
    if (!argument->array || IsSplit(*argument)) return false;
    int64_t& largest =
        argument->array->placement() ? largest_placed : largest_upload;
    largest = std::max(largest, BytesOf(argument->type));
  }
  if (!always_split && graph.cost.bytes <= kFewBytes &&
      largest_upload <= kFewBytes) {
    return true;
  }
  // Twice, for a conversion to a wider type.
  return largest_upload <= largest_placed &&
         graph.cost.largest_bytes <= 2 * std::max<int64_t>(largest_placed, 8) &&
         !multiplies;
}

ValuePtr Duplicate(const Graph& graph, const Tape& from, Tape& to) {
  absl::flat_hash_map<const Value*, ValuePtr> twins;
  for (const Node* node : graph.nodes) {
    std::vector<ValuePtr> inputs;
    for (const ValuePtr& input : from.InputsOf(*node)) {
      const auto twin = twins.find(input.get());
      inputs.push_back(twin == twins.end() ? input : twin->second);
    }
    const auto originals = from.OutputsOf(*node);
    const auto outputs = to.AppendCopy(from, *node, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i]) continue;
      originals[i]->lineage.glanced = true;
      twins[originals[i].get()] = outputs[i];
    }
  }
  return twins.at(graph.results[0].value);
}

absl::StatusOr<std::shared_ptr<runtime::Array>> WholeArray(
    runtime::Client& client, Value& value) {
  std::shared_ptr<runtime::Array>& whole = value.lineage.whole;
  if (value.array->placement() == Placement()) {
    whole.reset();
    return value.array;
  }
  if (!whole) {
    ASSIGN_OR_RETURN(whole, client.Duplicate(*value.array));
  }
  return whole;
}

}  // namespace tarry::frontend::lockstep
