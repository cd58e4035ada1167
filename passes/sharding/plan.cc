#include "passes/sharding/plan.h"

#include <utility>

#include "ir/graph.h"

namespace tarry::sharding {
namespace {

// A split result or operand of `op`, if it has one.
std::optional<std::pair<mlir::Value, Placement>> SplitTensorOf(
    const Plan& plan, mlir::Operation* op) {
  for (mlir::Value result : op->getResults()) {
    const Placement placement = plan.yielded.lookup(result).placement;
    if (!placement.whole()) return std::pair(result, placement);
  }
  for (mlir::OpOperand& use : op->getOpOperands()) {
    const Placement placement = plan.wanted.lookup(&use).placement;
    if (!placement.whole()) return std::pair(use.get(), placement);
  }
  return std::nullopt;
}

}  // namespace

bool Plan::Coincide(mlir::Value value, Placement a, Placement b) const {
  if (a.dim != b.dim) return false;
  if (a.whole() || a.unit == b.unit) return true;
  return llvm::all_of(llvm::seq(device_count), [&](int64_t device) {
    return RangeOf(value, a, device).size == RangeOf(value, b, device).size;
  });
}

Range Plan::RangeOf(mlir::Value value, Placement placement,
                    int64_t device) const {
  return ShardRange(ShapeOf(value)[placement.dim], placement.unit, device,
                    device_count);
}

double Plan::ShareOf(mlir::Value value, Placement placement,
                     int64_t device) const {
  if (placement.whole() || ShapeOf(value)[placement.dim] == 0) return 1;
  return static_cast<double>(RangeOf(value, placement, device).size) /
         static_cast<double>(ShapeOf(value)[placement.dim]);
}

double Plan::ShareOf(mlir::Operation* op, int64_t device) const {
  const auto tensor = SplitTensorOf(*this, op);
  return tensor ? ShareOf(tensor->first, tensor->second, device) : 1;
}

bool Plan::IsSplit(mlir::Operation* op) const {
  return SplitTensorOf(*this, op).has_value();
}

bool Plan::NeedsAllReduce(mlir::OpOperand& use) const {
  const std::optional<Combiner> partial = yielded.lookup(use.get()).partial;
  return partial && partial != wanted.lookup(&use).partial;
}

bool Plan::NeedsAllGather(mlir::OpOperand& use) const {
  const Placement from = yielded.lookup(use.get()).placement;
  return !from.whole() &&
         !Coincide(use.get(), from, wanted.lookup(&use).placement);
}

mlir::Type PartialElement(mlir::Type element) {
  if (!element.isF16() && !element.isBF16()) return element;
  return mlir::Float32Type::get(element.getContext());
}

mlir::BlockArgument DonorOf(mlir::func::FuncOp function, unsigned result) {
  auto donor =
      function.getResultAttrOfType<mlir::IntegerAttr>(result, kDonorAttr);
  return donor ? function.getArgument(donor.getInt()) : nullptr;
}

std::optional<Placement> ArrivalOf(mlir::BlockArgument argument) {
  auto function =
      llvm::cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
  return ToPlacement(
      function.getArgAttr(argument.getArgNumber(), kPlacementAttr));
}

}  // namespace tarry::sharding
