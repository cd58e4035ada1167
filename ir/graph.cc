#include "ir/graph.h"

#include "ir/dialect.h"

namespace tarry {
namespace {

std::optional<Sharding> FromAttr(mlir::DictionaryAttr splits) {
  if (!splits) return std::nullopt;
  Sharding sharding;
  for (auto [name, split] : llvm::zip(kMeshAxisNames, sharding.splits)) {
    const auto values =
        splits.getAs<mlir::DenseI64ArrayAttr>(llvm::StringRef(name));
    if (values && values.size() == 2) split = {values[0], values[1]};
  }
  return sharding;
}

}  // namespace

mlir::Attribute ToAttr(mlir::MLIRContext* context, const Sharding& sharding) {
  mlir::NamedAttrList splits;
  for (auto [name, split] : llvm::zip(kMeshAxisNames, sharding.splits)) {
    if (split)
      splits.append(
          name, mlir::DenseI64ArrayAttr::get(context, {split.dim, split.unit}));
  }
  return splits.getDictionary(context);
}

std::optional<Sharding> ArrivalOf(mlir::BlockArgument argument) {
  auto function =
      llvm::cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
  return FromAttr(function.getArgAttrOfType<mlir::DictionaryAttr>(
      argument.getArgNumber(), kShardingAttr));
}

std::optional<Sharding> RequiredShardingOf(mlir::func::FuncOp function,
                                           unsigned result) {
  return FromAttr(function.getResultAttrOfType<mlir::DictionaryAttr>(
      result, kShardingAttr));
}

mlir::ArrayAttr ToAttr(mlir::MLIRContext* context, AxisSet axes) {
  llvm::SmallVector<llvm::StringRef> names;
  for (const MeshAxis axis : kMeshAxes) {
    if (axes[axis]) names.push_back(kMeshAxisNames[axis]);
  }
  return axes.all() ? nullptr : mlir::Builder(context).getStrArrayAttr(names);
}

AxisSet AxesOf(mlir::Operation* collective) {
  const auto names = collective->getAttrOfType<mlir::ArrayAttr>("axes");
  AxisSet axes;
  for (const MeshAxis axis : kMeshAxes) {
    axes[axis] =
        !names || llvm::is_contained(names.getAsValueRange<mlir::StringAttr>(),
                                     llvm::StringRef(kMeshAxisNames[axis]));
  }
  return axes;
}

void RemoveDeadCode(mlir::Block& block) {
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (op.use_empty() && llvm::isa<PrimitiveOpInterface>(op)) op.erase();
  }
}

}  // namespace tarry
