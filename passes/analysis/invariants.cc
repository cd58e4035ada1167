#include "passes/analysis/invariants.h"

#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/SetVector.h"
#include "mlir/IR/SymbolTable.h"

namespace tarry {

bool IsHoistable(mlir::Operation* op) {
  if (auto map = llvm::dyn_cast<MapOp>(op)) {
    const bool dequantizes = map.getFunction() == ScalarFunction::kConvert &&
                             ElementOf(map.getOperand(0)).isInteger(8) &&
                             !ElementOf(map).isInteger();
    return !dequantizes && map.getFunction() != ScalarFunction::kPhilox &&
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

std::vector<bool> InvariantArguments(mlir::func::FuncOp function) {
  std::vector<bool> flags;
  for (unsigned index = 0; index < function.getNumArguments(); ++index) {
    if (!function.getArgAttr(index, kInvariantAttr)) continue;
    flags.resize(function.getNumArguments());
    flags[index] = true;
  }
  return flags;
}

// Sets all attributes at once, since setting one copies all the others.
void SetInvariantArguments(mlir::func::FuncOp function,
                           const std::vector<bool>& flags) {
  mlir::MLIRContext* const context = function.getContext();
  llvm::SmallVector<mlir::DictionaryAttr> all;
  function.getAllArgAttrs(all);
  for (auto [index, own] : llvm::enumerate(all)) {
    mlir::NamedAttrList attributes(own);
    attributes.erase(kInvariantAttr);
    if (index < flags.size() && flags[index])
      attributes.set(kInvariantAttr, mlir::UnitAttr::get(context));
    own = attributes.getDictionary(context);
  }
  function.setAllArgAttrs(all);
}

std::optional<Hoisted> Hoisted::Of(mlir::BlockArgument argument) {
  auto function =
      llvm::cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
  const auto call = function.getArgAttrOfType<mlir::ArrayAttr>(
      argument.getArgNumber(), kDerivedAttr);
  if (!call) return std::nullopt;
  return Hoisted{
      mlir::SymbolTable::lookupNearestSymbolFrom<mlir::func::FuncOp>(
          function->getParentOp(), llvm::cast<mlir::SymbolRefAttr>(call[0])),
      llvm::to_vector(
          llvm::cast<mlir::DenseI64ArrayAttr>(call[1]).asArrayRef())};
}

mlir::DictionaryAttr Hoisted::ToArgumentAttributes() const {
  mlir::Builder b(derivation->getContext());
  return b.getDictionaryAttr(b.getNamedAttr(
      kDerivedAttr, b.getArrayAttr({mlir::SymbolRefAttr::get(derivation),
                                    b.getDenseI64ArrayAttr(arguments)})));
}

}  // namespace tarry
