// Which results of all-gathers are copies of one another.
//
// One device's graph cannot tell: two tensors may have the same part there, as
// when both parts are empty, and differ on the other devices.

#ifndef TARRY_PASSES_ANALYSIS_COPIES_H_
#define TARRY_PASSES_ANALYSIS_COPIES_H_

#include "llvm/ADT/StringRef.h"

namespace tarry {

// On an all-gather: for each result, a number for the tensor that it gathers.
inline constexpr llvm::StringLiteral kGathersAttr = "tarry.gathers";

}  // namespace tarry

#endif  // TARRY_PASSES_ANALYSIS_COPIES_H_
