#include "passes/analysis/invariants.h"

#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/SetVector.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

bool IsHoistable(mlir::Operation* op) {
  if (auto map = llvm::dyn_cast<MapOp>(op)) {
    return map.getFunction() != ScalarFunction::kPhilox &&
           map.getFunction() != ScalarFunction::kPhilox16;
  }
  if (auto call = llvm::dyn_cast<CallOp>(op)) return call.getWork() == 0;
  return llvm::isa<PrimitiveOpInterface>(op) && !llvm::isa<ContractionLike>(op);
}

bool IsInvariant(mlir::Value value) {
  bool reads_tensor = false;
  llvm::SmallSetVector<mlir::Value, 16> reached;
  reached.insert(value);
  for (size_t next = 0; next < reached.size(); ++next) {
    if (mlir::Operation* op = reached[next].getDefiningOp()) {
      if (!IsHoistable(op)) return false;
      reached.insert(op->operand_begin(), op->operand_end());
      continue;
    }
    const auto argument = llvm::cast<mlir::BlockArgument>(reached[next]);
    const unsigned index = argument.getArgNumber();
    auto function =
        llvm::dyn_cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
    if (!function || !function.getArgAttr(index, kInvariantAttr)) return false;
    reads_tensor |= !function.getArgAttr(index, kScalarAttr);
  }
  return reads_tensor;
}

}  // namespace tarry
