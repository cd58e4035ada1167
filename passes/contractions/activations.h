// Recognises an activation of support/epilogue.h among the maps that spell it.
//
//   e = map exp (map neg x)
//   r = map div x, (map add e, 1)      is SiLU of `x`

#ifndef TARRY_PASSES_CONTRACTIONS_ACTIVATIONS_H_
#define TARRY_PASSES_CONTRACTIONS_ACTIVATIONS_H_

#include <optional>

#include "ir/dialect.h"
#include "support/epilogue.h"

namespace tarry {

struct MatchedActivation {
  Activation::Kind kind;
  // Each is a constant or a broadcast scalar, or null for a bound that a clamp
  // lacks.
  llvm::SmallVector<mlir::Value, 2> arguments;
  mlir::Value result;
};

// The longest activation of `x` that has all the uses of `x`, and of the values
// on the way to its result.
std::optional<MatchedActivation> MatchActivation(mlir::Value x);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_ACTIVATIONS_H_
