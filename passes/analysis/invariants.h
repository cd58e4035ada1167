// Finds the values that are likely to be the same in every execution, such as
// an inference weight and its transpose.
//
// A pass that wants such an operand packed, cast or folded emits that work as
// ordinary ops, or as a call without `work`. Hoisting then moves it out of the
// graph. Invariance is only a guess, which affects speed and never the result.

#ifndef TARRY_PASSES_ANALYSIS_INVARIANTS_H_
#define TARRY_PASSES_ANALYSIS_INVARIANTS_H_

#include "llvm/ADT/StringRef.h"
#include "mlir/IR/Operation.h"
#include "mlir/IR/Value.h"

namespace tarry {

// A unit attribute on an argument, which may be a scalar: later executions are
// likely to be given the same value.
inline constexpr llvm::StringLiteral kInvariantAttr = "tarry.invariant";

// Whether `op` may run outside its graph if its operands are invariant. Library
// products, collectives and random numbers may not.
bool IsHoistable(mlir::Operation* op);

// Whether hoistable ops compute `value` from constants and invariant arguments
// alone, of which at least one is a tensor. It walks back from `value`, so it
// stays right while a pass rewrites the graph.
bool IsInvariant(mlir::Value value);

}  // namespace tarry

#endif  // TARRY_PASSES_ANALYSIS_INVARIANTS_H_
