#include "frontend/distributed/lockstep/value_hash.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/xxhash.h"

namespace tarry::frontend::lockstep {

ValueHash HashData(const Type& type, const void* data) {
  const llvm::ArrayRef bytes(static_cast<const uint8_t*>(data), BytesOf(type));
  return Hasher().Add(type, llvm::xxh3_64bits(bytes)).Finish().first;
}

void HashValues(const Tape& tape) {
  for (const TapeNode& node : tape.nodes()) {
    Hasher hasher;
    hasher.Add(node.function->fingerprint);
    for (const ValuePtr& input : tape.InputsOf(node)) {
      if (input) hasher.Add(input->mesh.hash);
    }
    for (const uint64_t scalar : tape.ScalarsOf(node)) hasher.Add(scalar);
    ValueHash hash = hasher.Finish().first;
    for (const ValuePtr& output : tape.OutputsOf(node)) {
      if (output) output->mesh.hash = hash++;
    }
  }
}

uint64_t FingerprintOf(const Graph& graph) {
  Hasher hasher;
  hasher.Add(graph.key);
  for (const Value* argument : graph.arguments) {
    const std::optional<Sharding> sharding = argument->sharding();
    hasher.Add(argument->mesh.hash, sharding.has_value());
    for (const Split split : sharding.value_or(Sharding()).splits)
      hasher.Add(split.dim, split.unit);
  }
  for (const uint64_t scalar : graph.scalars) hasher.Add(scalar);
  return hasher.Finish().first;
}

uint64_t HashFunctions(const Tape& tape) {
  Hasher hasher;
  for (const TapeNode& node : tape.nodes()) {
    hasher.Add(node.function->fingerprint.first);
  }
  return hasher.Finish().first;
}

std::vector<Value*> PendingValues(const Tape& tape) {
  std::vector<Value*> values;
  for (const TapeNode& node : tape.nodes()) {
    for (const ValuePtr& output : tape.OutputsOf(node)) {
      if (output && output->pending()) values.push_back(output.get());
    }
  }
  return values;
}

ValueSet Dependencies(const Tape& tape, std::span<Value* const> wanted,
                      absl::FunctionRef<bool(const Value&)> given) {
  ValueSet found(wanted.begin(), wanted.end());
  const auto is_open = [&](const ValuePtr& value) {
    return value && value->pending() && found.contains(value.get()) &&
           !given(*value);
  };
  for (const TapeNode& node : std::views::reverse(tape.nodes())) {
    if (std::ranges::none_of(tape.OutputsOf(node), is_open)) continue;
    for (const ValuePtr& input : tape.InputsOf(node)) {
      if (input) found.insert(input.get());
    }
  }
  return found;
}

}  // namespace tarry::frontend::lockstep
