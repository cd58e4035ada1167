// The `tarry` dialect, declared in ops.td.

#ifndef TARRY_IR_DIALECT_H_
#define TARRY_IR_DIALECT_H_

#include <cstdint>
#include <optional>

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "support/dtype.h"

// clang-format off
#include "ir/dialect.h.inc"
#include "ir/enums.h.inc"
// clang-format on

namespace tarry {

using Shape = llvm::SmallVector<int64_t, 6>;

// An einsum for one op: a matmul has the indices m, n and k, its operands are
// (m, k) and (k, n), and its result is (m, n). Restricting an index to a range
// restricts the dimensions that it runs through to the same range and changes
// nothing else, which is what sharding, layout and fusion need to know.
struct IterationSpace {
  // For a dimension that is addressed in some other way: sliced, gathered,
  // scanned, or covered by a window.
  static constexpr int64_t kOpaque = -1;

  // The extent of each index.
  Shape extents;
  // For each operand and each result, the index of each dimension. All results
  // have the same set of indices.
  llvm::SmallVector<Shape, 3> operands;
  llvm::SmallVector<Shape, 1> results;
  // Reduces over the indices that the result lacks.
  std::optional<Combiner> combiner;

  bool IsReduced(int64_t index) const {
    return !llvm::is_contained(results[0], index);
  }
};

}  // namespace tarry

// clang-format off
#include "ir/interfaces.h.inc"
#define GET_OP_CLASSES
#include "ir/ops.h.inc"
// clang-format on

namespace tarry {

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

// `element` is one of the dialect's types.
DType DTypeOf(mlir::Type element);
inline DType DTypeOf(mlir::Value value) { return DTypeOf(ElementOf(value)); }
mlir::Type ElementType(DType dtype, mlir::MLIRContext* context);

inline bool IsHalf(mlir::Type element) { return IsHalf(DTypeOf(element)); }

// The type in which arithmetic on `element` is done.
inline mlir::Type Widened(mlir::Type element) {
  return ElementType(Widened(DTypeOf(element)), element.getContext());
}

// An i1 takes a byte.
inline int64_t BytesOf(mlir::Type element) {
  return (element.getIntOrFloatBitWidth() + 7) / 8;
}

inline int64_t BytesOf(mlir::Value value) {
  return CountOf(value) * BytesOf(ElementOf(value));
}

// The map that defines `value`, if it applies `function`; else null.
inline MapOp MapOf(mlir::Value value, ScalarFunction function) {
  auto map = value.getDefiningOp<MapOp>();
  return map && map.getFunction() == function ? map : nullptr;
}

// The element that a constant `value` is filled with; else null.
inline mlir::TypedAttr ConstantOf(mlir::Value value) {
  auto constant = value.getDefiningOp<ConstantOp>();
  return constant ? constant.getValue() : nullptr;
}

// Where `list` first has `item`; its size if nowhere.
inline int64_t PositionOf(int64_t item, llvm::ArrayRef<int64_t> list) {
  return llvm::find(list, item) - list.begin();
}

// `op` is any primitive. A reshape has an index only for a dimension that
// passes through it unchanged.
inline IterationSpace IterationSpaceOf(mlir::Operation* op) {
  return llvm::cast<PrimitiveOpInterface>(op).getIterationSpace();
}

// The three tensors of a convolution, whichever of them is the result.
struct ConvolutionTensors {
  mlir::Value input, filter, output;
};

ConvolutionTensors TensorsOf(ConvolutionOp op);

}  // namespace tarry

#endif  // TARRY_IR_DIALECT_H_
