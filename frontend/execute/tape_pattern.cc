#include "frontend/execute/tape_pattern.h"

#include <algorithm>
#include <utility>

namespace tarry::frontend {
namespace {

// Fills in all but the scalars' values.
void Describe(const Tape& tape, const Graph& graph, TapePattern& pattern) {
  pattern = {.sources = graph.sources, .scalars = std::move(pattern.scalars)};
  uint64_t hash = 0;
  for (const TapeNode& node : tape.nodes()) {
    pattern.hashes.push_back(hash = Tape::ExtendHash(hash, *node.function));
  }
  auto source = graph.sources.begin();
  auto scalar = pattern.scalars.begin();
  for (const TapeNode* node : graph.nodes) {
    const Function& function = *node->function;
    const auto position = static_cast<int32_t>(node - tape.nodes().data());
    pattern.nodes.push_back({position, function.fingerprint});
    for (size_t i = 0; i < function.inputs.size(); ++i, ++source) {
      if (source->argument && source->index == std::ssize(pattern.arguments))
        pattern.arguments.push_back(position + 1);
    }
    for (size_t i = 0; i < function.scalars.size(); ++i, ++scalar) {
      scalar->position = position + 1;
      scalar->is_offset = function.takes_offsets;
    }
  }
  for (const auto& [value, position] : tape.reads()) {
    const auto result =
        std::ranges::find(graph.results, value, &Graph::Result::value);
    if (result == graph.results.end()) continue;
    pattern.reads.push_back(
        {position, result->output,
         static_cast<int32_t>(result - graph.results.begin())});
  }
}

}  // namespace

TapePattern::Changes TapePattern::Update(const Tape& tape, const Graph& graph) {
  Changes changes = {.positions = size() != std::ssize(tape.nodes()) ||
                                  !StartsWith(tape)};
  if (hashes.empty()) {
    for (const uint64_t bits : graph.scalars) scalars.push_back({bits});
  }
  if (changes.positions) Describe(tape, graph, *this);
  for (size_t i = 0; i < scalars.size(); ++i) {
    if (std::exchange(scalars[i].latest, graph.scalars[i]) != graph.scalars[i])
      changes.scalars |= !std::exchange(scalars[i].varies, true);
  }
  return changes;
}

void TapePattern::FixOffsets() {
  for (Scalar& scalar : scalars) scalar.varies &= !scalar.is_offset;
}

bool TapePattern::StartsWith(const Tape& tape) const {
  const size_t count = tape.nodes().size();
  return count == 0 ||
         (count <= hashes.size() && hashes[count - 1] == tape.hash());
}

TapeMatcher::TapeMatcher(const TapePattern& pattern) : pattern_(pattern) {
  scalars_.reserve(pattern.scalars.size());
  for (const TapePattern::Scalar& scalar : pattern.scalars)
    scalars_.push_back(scalar.latest);
}

bool TapeMatcher::Follow(const Tape& tape) {
  if (!pattern_.StartsWith(tape)) return false;
  position_ = static_cast<int32_t>(tape.nodes().size());
  for (; next_node_ < pattern_.nodes.size(); ++next_node_) {
    const TapePattern::Node& expected = pattern_.nodes[next_node_];
    if (expected.position >= position_) break;
    const TapeNode& node = tape.nodes()[expected.position];
    if (node.function->fingerprint != expected.function) return false;
    if (HasPendingArgument(tape.InputsOf(node))) {
      position_ = expected.position;
      break;
    }
    if (!MatchInputs(tape.InputsOf(node)) ||
        !MatchScalars(tape.ScalarsOf(node))) {
      return false;
    }
    for (const ValuePtr& output : tape.OutputsOf(node))
      outputs_.push_back(output.get());
  }
  return true;
}

bool TapeMatcher::HasPendingArgument(std::span<const ValuePtr> inputs) const {
  const Graph::Source* source = pattern_.sources.data() + next_source_;
  return std::ranges::any_of(inputs, [&](const ValuePtr& input) {
    return (source++)->argument && input && input->pending();
  });
}

bool TapeMatcher::MatchInputs(std::span<const ValuePtr> inputs) {
  return std::ranges::all_of(inputs, [&](const ValuePtr& input) {
    const auto [index, is_argument] = pattern_.sources[next_source_++];
    if (index < 0 || !input) return index < 0 && !input;
    if (is_argument && index == std::ssize(arguments_))
      arguments_.push_back(input.get());
    return (is_argument ? arguments_ : outputs_)[index] == input.get();
  });
}

bool TapeMatcher::MatchScalars(std::span<const uint64_t> recorded) {
  return std::ranges::all_of(recorded, [&](uint64_t bits) {
    const TapePattern::Scalar& expected = pattern_.scalars[next_scalar_];
    scalars_[next_scalar_++] = bits;
    const bool may_be_constant = expected.is_offset && !expected.varies;
    return !may_be_constant || bits == expected.latest;
  });
}

std::optional<size_t> TapeMatcher::ReadOf(const Value& value) const {
  for (size_t i = 0; i < pattern_.reads.size(); ++i) {
    const int32_t output = pattern_.reads[i].output;
    if (output < std::ssize(outputs_) && outputs_[output] == &value) return i;
  }
  return std::nullopt;
}

}  // namespace tarry::frontend
