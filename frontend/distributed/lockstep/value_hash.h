// Hashes that identify a value in every process. A hash covers the value's
// whole history, data and scalars included, so equal hashes mean equal values.

#ifndef TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_VALUE_HASH_H_
#define TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_VALUE_HASH_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "frontend/record/graph.h"
#include "frontend/record/tape.h"
#include "frontend/record/types.h"

namespace tarry::frontend::lockstep {

using ValueHash = uint64_t;
using ValueSet = absl::flat_hash_set<const Value*>;

ValueHash HashData(const Type& type, const void* data);

// Hashes the outputs of `tape`. Its other values must have their hashes.
void HashValues(const Tape& tape);

// Covers the graph, its data and scalars, and how its arguments are placed.
uint64_t FingerprintOf(const Graph& graph);

// Covers the functions that `tape` calls, and nothing else.
uint64_t HashFunctions(const Tape& tape);

std::vector<Value*> PendingValues(const Tape& tape);

// `wanted`, and what they depend on in `tape`, as far back as the values that
// are not pending or are `given`.
ValueSet Dependencies(const Tape& tape, std::span<Value* const> wanted,
                      absl::FunctionRef<bool(const Value&)> given);

}  // namespace tarry::frontend::lockstep

#endif  // TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_VALUE_HASH_H_
