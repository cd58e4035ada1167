// Finds the values that are likely to be the same in every execution, such as
// an inference weight and its transpose.
//
// A pass that wants such an operand packed, cast or folded emits that work as
// ordinary ops, or as a call without `work`. Hoisting then moves it out of the
// graph. Invariance is only a guess, which affects speed and never the result.

#ifndef TARRY_PASSES_ANALYSIS_INVARIANTS_H_
#define TARRY_PASSES_ANALYSIS_INVARIANTS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "llvm/ADT/StringRef.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Operation.h"
#include "mlir/IR/Value.h"

namespace tarry {

// A unit attribute on an argument, which may be a scalar: later executions are
// likely to be given the same value.
inline constexpr llvm::StringLiteral kInvariantAttr = "tarry.invariant";

// Whether `op` may run outside its graph if its operands are invariant. Library
// products, collectives and random numbers may not. Nor may dequantisation,
// since weights are quantised to save memory.
bool IsHoistable(mlir::Operation* op);

// Whether hoistable ops compute `value` from constants and invariant arguments
// alone, of which at least one is a tensor. It walks back from `value`, so it
// stays right while a pass rewrites the graph.
bool IsInvariant(mlir::Value value);

// Which arguments have `kInvariantAttr`. It is empty if none has.
std::vector<bool> InvariantArguments(mlir::func::FuncOp function);
// Marks the arguments that are flagged, and no others.
void SetInvariantArguments(mlir::func::FuncOp function,
                           const std::vector<bool>& flags);

// Where an argument comes from that passes/simplify/hoist.h has added.
struct Hoisted {
  // Nothing for any other argument.
  static std::optional<Hoisted> Of(mlir::BlockArgument argument);
  mlir::DictionaryAttr ToArgumentAttributes() const;

  mlir::func::FuncOp derivation;
  // The numbers of the graph's arguments that it takes. Scalars come last.
  llvm::SmallVector<int64_t> arguments;
};

inline constexpr llvm::StringLiteral kDerivedAttr = "tarry.derived";

}  // namespace tarry

#endif  // TARRY_PASSES_ANALYSIS_INVARIANTS_H_
