// The rules of `Simplify`. Each gives a simpler value for an op, or null. The
// op's operands are already simplified, and no operand or result is empty.

#ifndef TARRY_PASSES_SIMPLIFY_RULES_H_
#define TARRY_PASSES_SIMPLIFY_RULES_H_

#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "llvm/ADT/SmallBitVector.h"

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
// `sum + padded`, if `padded` is zero except in a box where `sum` is zero.
mlir::Value AddPadded(mlir::Value sum, mlir::Value padded, GraphBuilder& b);

bool IsFilledWith(mlir::Value value, double number);
// Whether `value` is a constant +0, or -0. An integer's zero is positive.
bool IsPositiveZero(mlir::Value value);
bool IsNegativeZero(mlir::Value value);

// `value + 0`, in which every -0 has become +0.
mlir::Value PlusZero(mlir::Value value, GraphBuilder& b);

// The dimensions longer than 1 along which `value` is known to be broadcast.
llvm::SmallBitVector RepeatedDims(mlir::Value value);

// Removes from `value` the broadcast dimensions `dims`, and adds them back.
mlir::Value DropDims(mlir::Value value, const llvm::SmallBitVector& dims,
                     GraphBuilder& b);
mlir::Value RestoreDims(mlir::Value value, const llvm::SmallBitVector& dims,
                        llvm::ArrayRef<int64_t> shape, GraphBuilder& b);

// fold.cc
// The value of an integer or i1 element.
int64_t IntegerOf(mlir::TypedAttr element);

// The value of any element, rounded if it is a very large integer.
double NumberOf(mlir::TypedAttr element);

// Applies `function` if every device would give the same bits; else null.
mlir::TypedAttr Fold(ScalarFunction function,
                     llvm::ArrayRef<mlir::TypedAttr> operands,
                     mlir::Type result);

}  // namespace tarry

#endif  // TARRY_PASSES_SIMPLIFY_RULES_H_
