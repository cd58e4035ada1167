// The one kind of `tarry.dot` that changes its element type.

#ifndef TARRY_IR_WIDE_DOT_H_
#define TARRY_IR_WIDE_DOT_H_

#include "llvm/ADT/StringRef.h"

namespace tarry {

// Marks a dot of f16 or bf16 operands that gives f32. Only the compiler makes
// one, for a library: see passes/half_products.h.
inline constexpr llvm::StringLiteral kWideResultAttr = "tarry.wide_result";

}  // namespace tarry

#endif  // TARRY_IR_WIDE_DOT_H_
