// The rules of `Simplify`. Each gives a simpler value for an op, or null. The
// op's operands are already simplified, and neither they nor it are empty.

#ifndef TARRY_PASSES_RULES_H_
#define TARRY_PASSES_RULES_H_

#include "ir/dialect.h"
#include "llvm/ADT/SmallBitVector.h"
#include "passes/graph_builder.h"

namespace tarry {

// How far back a rule follows a chain of updates, which keeps the pass linear.
inline constexpr int kMaxChain = 256;

// arithmetic_rules.cc
mlir::Value Simplified(MapOp op, GraphBuilder& b);
mlir::Value Simplified(CheckOp op, GraphBuilder& b);
mlir::Value Simplified(ReduceOp op, GraphBuilder& b);
mlir::Value Simplified(ScanOp op, GraphBuilder& b);

// shape_rules.cc
mlir::Value Simplified(IotaOp op, GraphBuilder& b);
mlir::Value Simplified(ReindexOp op, GraphBuilder& b);
mlir::Value Simplified(ReshapeOp op, GraphBuilder& b);
mlir::Value Simplified(GatherOp op, GraphBuilder& b);
mlir::Value Simplified(ScatterOp op, GraphBuilder& b);

// slice_rules.cc
mlir::Value Simplified(SliceOp op, GraphBuilder& b);
mlir::Value Simplified(UpdateSliceOp op, GraphBuilder& b);
mlir::Value Simplified(ConcatenateOp op, GraphBuilder& b);
// `sum + padded`, if `padded` is zeros around a part where `sum` is zero.
mlir::Value AddPadded(mlir::Value sum, mlir::Value padded, GraphBuilder& b);

// The element that fills `value`, if it is a constant.
inline mlir::TypedAttr ConstantOf(mlir::Value value) {
  auto constant = value.getDefiningOp<ConstantOp>();
  return constant ? constant.getValue() : nullptr;
}

// Whether `value` is a constant that equals `number`.
bool IsFilledWith(mlir::Value value, double number);
// The same for each sign of zero. An integer's zero is positive.
bool IsPositiveZero(mlir::Value value);
bool IsNegativeZero(mlir::Value value);

// `value + 0`, in which every -0 has become +0.
mlir::Value PlusZero(mlir::Value value, GraphBuilder& b);

// The dimensions longer than 1 along which `value` is known to repeat itself.
llvm::SmallBitVector RepeatedDims(mlir::Value value);

// `value` without `dims`, which are some of those; and the way back.
mlir::Value DropDims(mlir::Value value, const llvm::SmallBitVector& dims,
                     GraphBuilder& b);
mlir::Value RestoreDims(mlir::Value value, const llvm::SmallBitVector& dims,
                        llvm::ArrayRef<int64_t> shape, GraphBuilder& b);

}  // namespace tarry

#endif  // TARRY_PASSES_RULES_H_
