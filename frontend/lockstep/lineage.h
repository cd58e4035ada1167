// Names for values that hold in every process. A name is a hash of the value's
// whole history, data and scalars included, so equal names mean equal values.

#ifndef TARRY_FRONTEND_LOCKSTEP_LINEAGE_H_
#define TARRY_FRONTEND_LOCKSTEP_LINEAGE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "frontend/graph.h"
#include "frontend/tape.h"
#include "frontend/types.h"

namespace tarry::frontend::lockstep {

using Name = uint64_t;
using ValueSet = absl::flat_hash_set<const Value*>;

Name NameOfData(const Type& type, const void* data);
// For data of which each process has another part: the nth such upload.
Name NameOfParts(const Type& type, int64_t dim, int64_t number);

// Names the outputs of `tape`, whose other values have their names.
void NameValues(const Tape& tape);

// Covers the graph, its data and scalars, and how its arguments are placed.
uint64_t FingerprintOf(const Graph& graph);

// Covers the functions that `tape` calls, and nothing else.
uint64_t OutlineOf(const Tape& tape);

std::vector<Value*> PendingValues(const Tape& tape);

// `wanted`, and what they depend on in `tape`, as far back as the values that
// are not pending or are `given`.
ValueSet Ancestry(const Tape& tape, std::span<Value* const> wanted,
                  absl::FunctionRef<bool(const Value&)> given);

}  // namespace tarry::frontend::lockstep

#endif  // TARRY_FRONTEND_LOCKSTEP_LINEAGE_H_
