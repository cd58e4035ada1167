#include "passes/libraries.h"

#include "ir/dialect.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/graph_builder.h"
#include "passes/half_products.h"
#include "passes/simplify.h"

namespace tarry {
namespace {

using ::mlir::Value;

MapOp MapOf(Value value, ScalarFunction function) {
  auto map = value.getDefiningOp<MapOp>();
  return map && map.getFunction() == function ? map : nullptr;
}

// The matrix product that `value` is, reshaped or widened, for no other reader.
DotOp SoleDot(Value value) {
  bool is_widened = false;
  while (value.hasOneUse()) {
    if (auto dot = value.getDefiningOp<DotOp>()) {
      return TypeOf(dot).getRank() == 2 ? dot : nullptr;
    }
    if (MapOf(value, ScalarFunction::kConvert)) {
      if (std::exchange(is_widened, true)) break;
    } else if (!value.getDefiningOp<ReshapeOp>()) {
      break;
    }
    value = value.getDefiningOp()->getOperand(0);
  }
  return nullptr;
}

// The vector of type `element` that each row of `addend` repeats.
Value BiasOf(Value addend, DotOp dot, mlir::Type element) {
  const int64_t columns = ShapeOf(dot).back();
  if (TypeOf(addend).getRank() < 2 || ShapeOf(addend).back() != columns) {
    return nullptr;
  }
  const StridedView view =
      SlicedView(addend, [](StridedView&) { return true; });
  if (CountOf(view.base) != columns || view.strides.back() != 1 ||
      llvm::count(view.strides, 0) != std::ssize(view.strides) - 1) {
    return nullptr;
  }
  Value bias = view.base;
  if (ElementOf(bias) != element) {
    if (MapOp widening = MapOf(bias, ScalarFunction::kConvert)) {
      bias = widening.getOperand(0);
    }
  }
  return ElementOf(bias) == element ? bias : nullptr;
}

// A half type is added in f32, so there the pattern ends in a conversion.
Value Absorb(mlir::Operation* op, llvm::ArrayRef<mlir::Type> matmul_dtypes,
             GraphBuilder& b) {
  const Value result = op->getResult(0);
  Value sum = result;
  if (MapOf(result, ScalarFunction::kConvert)) sum = op->getOperand(0);
  MapOp add = MapOf(sum, ScalarFunction::kAdd);
  if (!add || !ElementOf(sum).isF32() || (sum != result && !sum.hasOneUse())) {
    return nullptr;
  }
  for (const int side : {0, 1}) {
    DotOp dot = SoleDot(add.getOperand(side));
    if (!dot) continue;
    mlir::Type element = OperandElementOf(dot);
    if (!llvm::is_contained(matmul_dtypes, element)) element = ElementOf(dot);
    if (element != ElementOf(result) || BytesOf(element) > 4) continue;
    const Value bias = BiasOf(add.getOperand(1 - side), dot, element);
    if (!bias) continue;
    const bool narrows = element != ElementOf(dot);
    const Value lhs = narrows ? Narrowed(dot.getLhs()) : dot.getLhs();
    const Value rhs = narrows ? Narrowed(dot.getRhs()) : dot.getRhs();
    const Value biased = b.Create<BiasedDotOp>(ShapeOf(dot), element, lhs, rhs,
                                               b.Reshape(bias, CountOf(bias)),
                                               dot.getAllowTf32() && !narrows);
    return b.Reshape(biased, ShapeOf(result));
  }
  return nullptr;
}

}  // namespace

void AbsorbBiases(mlir::func::FuncOp function,
                  llvm::ArrayRef<mlir::Type> matmul_dtypes) {
  if (function.getOps<DotOp>().empty()) return;
  Simplify(function, [&](mlir::Operation* op, GraphBuilder& b) {
    return Absorb(op, matmul_dtypes, b);
  });
}

void MarkTunable(mlir::func::FuncOp function, bool alone) {
  llvm::DenseSet<Value> own;
  for (mlir::BlockArgument argument : function.getArguments()) {
    if (function.getArgAttr(argument.getArgNumber(), kOwnAttr)) {
      own.insert(argument);
    }
  }
  const auto is_own = [&](Value value) { return own.contains(value); };
  for (mlir::Operation& op : function.front()) {
    if (llvm::isa<AllReduceOp, AllGatherOp>(op)) continue;
    if (!alone && llvm::none_of(op.getOperands(), is_own)) continue;
    own.insert(op.result_begin(), op.result_end());
    if (llvm::isa<DotOp, BiasedDotOp, ConvolutionOp>(op)) {
      op.setDiscardableAttr(kTunableAttr,
                            mlir::UnitAttr::get(function.getContext()));
    }
  }
}

}  // namespace tarry
