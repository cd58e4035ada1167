#include "passes/contractions/packing.h"

#include "ir/graph.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/cost.h"
#include "passes/analysis/invariants.h"
#include "passes/contractions/routines.h"
#include "support/math.h"
#include "support/routines.h"

namespace tarry {
namespace {

using ::mlir::Value;

bool ShouldPack(DotOp dot) {
  // With no more rows than this, the routine is as fast on the plain matrix.
  constexpr int64_t kFewRows = 4, kFewRowsFromMemory = 32;
  // Packing within the graph pays if this many dots share it.
  constexpr int64_t kLeastSharers = 4;
  const Value rhs = dot.getRhs();
  const int64_t rows = ShapeOf(dot).end()[-2];
  const StridedView view = MatrixView(rhs);
  // Packing would repeat a broadcast, or mostly pad a narrow matrix.
  if (!OperandElementOf(dot).isF32() || rows <= kFewRows ||
      CountOf(rhs) > CountOf(view.base) ||
      ShapeOf(rhs).back() < kPanelColumns / 2) {
    return false;
  }
  const int64_t sharers =
      llvm::count_if(rhs.getUses(), [](mlir::OpOperand& use) {
        return llvm::isa<DotOp>(use.getOwner()) && use.getOperandNumber() == 1;
      });
  return sharers >= kLeastSharers ||
         (rows > kFewRowsFromMemory && IsInvariant(rhs));
}

}  // namespace

Value PackPanels(Value matrix, GraphBuilder& b) {
  Shape shape(ShapeOf(matrix));
  const Box box = Box::Whole(shape);
  if (shape.back() % kPanelColumns != 0) {
    shape.back() = RoundUp(shape.back(), kPanelColumns);
    matrix = b.UpdateSlice(b.Constant(NumberAttr(ElementOf(matrix), 0), shape),
                           matrix, box);
  }
  shape.back() /= kPanelColumns;
  shape.push_back(kPanelColumns);
  Shape order = FirstDims(std::ssize(shape));
  std::swap(order.end()[-3], order.end()[-2]);
  return b.Transpose(b.Reshape(matrix, shape), order);
}

void PackOperands(mlir::func::FuncOp function) {
  GraphBuilder b(function.getContext());
  llvm::DenseMap<Value, Value> panels;
  for (DotOp dot : function.getOps<DotOp>()) {
    if (!ShouldPack(dot)) continue;
    b.InsertBefore(dot);
    Value& packed = panels[dot.getRhs()];
    if (!packed) packed = PackPanels(dot.getRhs(), b);
    CallOp call =
        CallInPlaceOf(dot, kPackedMatmul,
                      {MatrixView(dot.getLhs()), StridedView::Dense(packed)},
                      dot.getType(), {});
    call.setWork(dot.getFlops());
    dot.replaceAllUsesWith(call.getResult(0));
  }
  RemoveDeadCode(function.front());
}

}  // namespace tarry
