// The reference for the primitives: plain loops that share nothing with the
// compiler.

#ifndef TARRY_TESTS_CONFORMANCE_INTERPRETER_H_
#define TARRY_TESTS_CONFORMANCE_INTERPRETER_H_

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "tests/conformance/tensor.h"

namespace tarry::conformance {

using Environment = llvm::DenseMap<mlir::Value, Tensor>;

// Adds the result of `op` to `values`, which hold its operands. A check just
// yields its input.
void Interpret(mlir::Operation* op, Environment& values);

}  // namespace tarry::conformance

#endif  // TARRY_TESTS_CONFORMANCE_INTERPRETER_H_
