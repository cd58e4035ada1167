#include "passes/contractions/half_products.h"

#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tarry {

using ::mlir::Value;

void WidenOperands(mlir::Operation* op) {
  GraphBuilder b(op->getContext());
  b.InsertBefore(op);
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    operand.set(
        b.Convert(operand.get(), mlir::Float32Type::get(op->getContext())));
  }
  // TF32 holds every value of both half types, so tensor cores lose nothing.
  llvm::TypeSwitch<mlir::Operation*>(op).Case<DotOp, ConvolutionOp>(
      [](auto product) { product.setAllowTf32(true); });
}

Value KeepUnrounded(Value part) {
  if (!IsHalf(ElementOf(part))) return part;
  WidenOperands(part.getDefiningOp());
  part.setType(TypeOf(part).clone(mlir::Float32Type::get(part.getContext())));
  return part;
}

Value Narrowed(Value value) {
  mlir::Operation* op = value.getDefiningOp();
  if (!llvm::isa<ViewLike, SliceOp>(op)) return op->getOperand(0);
  const Value input = Narrowed(op->getOperand(0));
  mlir::Operation* view = mlir::OpBuilder(op).clone(*op);
  view->setOperand(0, input);
  view->getResult(0).setType(TypeOf(value).clone(ElementOf(input)));
  return view->getResult(0);
}

}  // namespace tarry
