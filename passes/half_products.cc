#include "passes/half_products.h"

#include "ir/dialect.h"
#include "ir/wide_dot.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "passes/graph_builder.h"

namespace tarry {
namespace {

using ::mlir::Value;

bool IsHalf(mlir::Type element) { return element.isF16() || element.isBF16(); }

bool IsView(mlir::Operation* op) {
  return llvm::isa_and_nonnull<ReindexOp, ReshapeOp, SliceOp>(op);
}

// The half type of which `value` is a widened view, or null.
mlir::Type NarrowElementOf(Value value) {
  while (IsView(value.getDefiningOp())) {
    value = value.getDefiningOp()->getOperand(0);
  }
  auto map = value.getDefiningOp<MapOp>();
  if (!map || map.getFunction() != ScalarFunction::kConvert) return nullptr;
  const mlir::Type source = ElementOf(map.getOperand(0));
  return IsHalf(source) ? source : nullptr;
}

}  // namespace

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

mlir::Type OperandElementOf(DotOp dot) {
  const mlir::Type element = NarrowElementOf(dot.getLhs());
  const bool is_widened = dot.getAllowTf32() && ElementOf(dot).isF32() &&
                          element && NarrowElementOf(dot.getRhs()) == element;
  return is_widened ? element : ElementOf(dot.getLhs());
}

Value Narrowed(Value value) {
  mlir::Operation* op = value.getDefiningOp();
  if (!IsView(op)) return op->getOperand(0);
  const Value input = Narrowed(op->getOperand(0));
  mlir::Operation* view = mlir::OpBuilder(op).clone(*op);
  view->setOperand(0, input);
  view->getResult(0).setType(TypeOf(value).clone(ElementOf(input)));
  return view->getResult(0);
}

void NarrowDotOperands(mlir::func::FuncOp function,
                       llvm::ArrayRef<mlir::Type> matmul_dtypes) {
  bool changed = false;
  for (DotOp dot : function.getOps<DotOp>()) {
    const mlir::Type element = OperandElementOf(dot);
    if (element == ElementOf(dot.getLhs()) ||
        !llvm::is_contained(matmul_dtypes, element)) {
      continue;
    }
    for (mlir::OpOperand& operand : dot->getOpOperands()) {
      operand.set(Narrowed(operand.get()));
    }
    dot.setAllowTf32(false);
    dot->setDiscardableAttr(kWideResultAttr,
                            mlir::UnitAttr::get(dot.getContext()));
    changed = true;
  }
  if (!changed) return;
  for (mlir::Operation& op :
       llvm::make_early_inc_range(llvm::reverse(function.front()))) {
    if (mlir::isOpTriviallyDead(&op)) op.erase();
  }
}

}  // namespace tarry
