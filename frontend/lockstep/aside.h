// Evaluating a value in one process alone, so that the next graph, which all of
// them share, stays as it is.

#ifndef TARRY_FRONTEND_LOCKSTEP_ASIDE_H_
#define TARRY_FRONTEND_LOCKSTEP_ASIDE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "frontend/graph.h"
#include "frontend/tape.h"
#include "runtime/client.h"

namespace tarry::frontend::lockstep {

bool IsSplit(const Value& value);

// Whether `graph` is so slight that asking the other processes would cost more,
// and might wait for them. With `always_split`, only if it merely looks over
// tensors that are on the devices. On `mixed_devices`, only if it calls no
// library.
bool IsGlance(const Graph& graph, bool always_split, bool mixed_devices);

// Records `graph`, which is part of `from` and has one result, on `to` as well,
// and returns the twin of that result.
ValuePtr Duplicate(const Graph& graph, const Tape& from, Tape& to);

// An array for a graph that runs alone: whole, and without placing an upload. A
// split value must have its `lineage.whole`.
absl::StatusOr<std::shared_ptr<runtime::Array>> WholeArray(
    runtime::Client& client, Value& value);

}  // namespace tarry::frontend::lockstep

#endif  // TARRY_FRONTEND_LOCKSTEP_ASIDE_H_
