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

// The same view of the value that was widened.
Value Narrowed(Value value, mlir::OpBuilder& builder) {
  mlir::Operation* op = value.getDefiningOp();
  if (!IsView(op)) return op->getOperand(0);
  const Value input = Narrowed(op->getOperand(0), builder);
  mlir::Operation* view = builder.clone(*op);
  view->setOperand(0, input);
  view->getResult(0).setType(TypeOf(value).clone(ElementOf(input)));
  return view->getResult(0);
}

}  // namespace

Value KeepUnrounded(Value part) {
  if (!IsHalf(ElementOf(part))) return part;
  mlir::Operation* op = part.getDefiningOp();
  const mlir::Type f32 = mlir::Float32Type::get(op->getContext());
  GraphBuilder b(op->getContext());
  b.InsertBefore(op);
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    operand.set(b.Convert(operand.get(), f32));
  }
  part.setType(TypeOf(part).clone(f32));
  // TF32 holds every value of both half types, so tensor cores lose nothing.
  llvm::TypeSwitch<mlir::Operation*>(op).Case<DotOp, ConvolutionOp>(
      [](auto product) { product.setAllowTf32(true); });
  return part;
}

void NarrowDotOperands(mlir::func::FuncOp function,
                       llvm::ArrayRef<mlir::Type> matmul_dtypes) {
  bool changed = false;
  for (DotOp dot : function.getOps<DotOp>()) {
    if (!dot.getAllowTf32() || !ElementOf(dot).isF32()) continue;
    const mlir::Type element = NarrowElementOf(dot.getLhs());
    if (!llvm::is_contained(matmul_dtypes, element) ||
        NarrowElementOf(dot.getRhs()) != element) {
      continue;
    }
    mlir::OpBuilder builder(dot);
    for (mlir::OpOperand& operand : dot->getOpOperands()) {
      operand.set(Narrowed(operand.get(), builder));
    }
    dot.setAllowTf32(false);
    dot->setDiscardableAttr(kWideResultAttr, builder.getUnitAttr());
    changed = true;
  }
  if (!changed) return;
  for (mlir::Operation& op :
       llvm::make_early_inc_range(llvm::reverse(function.front()))) {
    if (mlir::isOpTriviallyDead(&op)) op.erase();
  }
}

}  // namespace tarry
