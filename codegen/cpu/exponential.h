// exp, inline: kernel methods and softmax spend most of their time in it.

#ifndef TARRY_CODEGEN_CPU_EXPONENTIAL_H_
#define TARRY_CODEGEN_CPU_EXPONENTIAL_H_

#include "mlir/IR/Builders.h"

namespace tarry {

// For an f32 or f64, or a vector of them. Subnormal results are kept.
mlir::Value EmitExp(mlir::ImplicitLocOpBuilder& b, mlir::Value x);

}  // namespace tarry

#endif  // TARRY_CODEGEN_CPU_EXPONENTIAL_H_
