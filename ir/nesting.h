// Keeps MLIR text that users write from overflowing the stack.
//
// MLIR parses, verifies, prints and destroys regions, types, attributes and
// affine expressions by recursion, and has no limit of its own.

#ifndef TARRY_IR_NESTING_H_
#define TARRY_IR_NESTING_H_

#include <string_view>

#include "absl/status/status.h"

namespace tarry {

// Checks tokens only, and leaves syntax errors to the parser. An error starts
// with `name`, a line and a column. Bytecode cannot be checked and is rejected.
absl::Status CheckNesting(std::string_view text, std::string_view name);

}  // namespace tarry

#endif  // TARRY_IR_NESTING_H_
