// The `tarry` dialect, declared in ops.td.

#ifndef TARRY_IR_DIALECT_H_
#define TARRY_IR_DIALECT_H_

#include <cstdint>

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

// clang-format off
#include "ir/dialect.h.inc"
#include "ir/enums.h.inc"
#define GET_OP_CLASSES
#include "ir/ops.h.inc"
// clang-format on

namespace tarry {

using Shape = llvm::SmallVector<int64_t, 6>;

inline mlir::RankedTensorType TypeOf(mlir::Value value) {
  return llvm::cast<mlir::RankedTensorType>(value.getType());
}

inline llvm::ArrayRef<int64_t> ShapeOf(mlir::Value value) {
  return TypeOf(value).getShape();
}

inline mlir::Type ElementOf(mlir::Value value) {
  return TypeOf(value).getElementType();
}

inline int64_t CountOf(mlir::Value value) {
  return TypeOf(value).getNumElements();
}

// An i1 takes a byte.
inline int64_t BytesOf(mlir::Type element) {
  return (element.getIntOrFloatBitWidth() + 7) / 8;
}

inline int64_t BytesOf(mlir::Value value) {
  return CountOf(value) * BytesOf(ElementOf(value));
}

}  // namespace tarry

#endif  // TARRY_IR_DIALECT_H_
