#include "passes/fusion/fusion.h"

#include <utility>

#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/IR/IRMapping.h"
#include "passes/fusion/plan.h"
#include "passes/fusion/roots.h"
#include "passes/fusion/unshare.h"

namespace tarry {
namespace {

// Builds the fused program after the old one.
class Rebuilder {
 public:
  Rebuilder(mlir::Block& block, const Roots& roots)
      : builder_(mlir::OpBuilder::atBlockEnd(&block)), roots_(roots) {
    stored_.map(block.getArguments(), block.getArguments());
  }

  void AddExternal(mlir::Operation* op) {
    mlir::IRMapping operands;
    for (mlir::Value operand : op->getOperands())
      operands.map(operand, Stored(operand));
    stored_.map(op->getResults(), builder_.clone(*op, operands)->getResults());
  }

  void AddFusion(const FusionPlan::Unit& unit) {
    const mlir::ValueRange results = unit.results;
    auto inputs = llvm::map_to_vector(
        unit.inputs, [&](mlir::Value input) { return Stored(input); });
    if (unit.target) inputs.push_back(Stored(unit.target));
    mlir::Operation* first = unit.group.roots.front();
    ReduceOp reduction = unit.group.reduction;
    auto fusion = builder_.create<FusionOp>(
        first->getLoc(), results.getTypes(), inputs,
        reduction ? ShapeOf(reduction.getInput())
                  : ShapeOf(first->getResult(0)),
        reduction ? reduction.getDims() : llvm::ArrayRef<int64_t>());
    stored_.map(results, fusion.getResults());

    mlir::Block& body = fusion.getBody().emplaceBlock();
    auto inside = mlir::OpBuilder::atBlockEnd(&body);
    mlir::IRMapping values;
    for (mlir::Value input : unit.inputs) {
      values.map(input, body.addArgument(input.getType(), input.getLoc()));
    }
    for (mlir::Operation* op : unit.ops) inside.clone(*op, values);
    for (mlir::Operation* sum : unit.group.column_sums)
      values.lookup(sum)->setAttr(kColumnSumAttr, inside.getUnitAttr());
    if (const mlir::Value target = unit.target) {
      body.back().setOperand(
          0, body.addArgument(target.getType(), target.getLoc()));
    }
    inside.create<YieldOp>(fusion.getLoc(),
                           llvm::map_to_vector(results, [&](mlir::Value value) {
                             return values.lookup(value);
                           }));
  }

 private:
  mlir::Value Stored(mlir::Value value) {
    if (!stored_.contains(value)) {
      stored_.map(value,
                  builder_.create<ReshapeOp>(value.getLoc(), value.getType(),
                                             Stored(roots_.BaseOf(value))));
    }
    return stored_.lookup(value);
  }

  mlir::OpBuilder builder_;
  const Roots& roots_;
  mlir::IRMapping stored_;
};

}  // namespace

void Fuse(mlir::func::FuncOp function, const PassOptions& options) {
  mlir::Block& block = function.front();
  if (options.optimize) Unshare(block);
  const FusionPlan plan = PlanFusions(block, options);
  mlir::Operation* old_return = block.getTerminator();
  Rebuilder rebuilder(block, plan.roots);
  for (const FusionPlan::Unit& unit : plan.units) {
    if (plan.IsExternal(unit)) {
      rebuilder.AddExternal(unit.group.roots.front());
    } else if (!unit.results.empty()) {
      rebuilder.AddFusion(unit);
    }
  }

  for (mlir::Operation* op = old_return; op != nullptr;) {
    std::exchange(op, op->getPrevNode())->erase();
  }
}

}  // namespace tarry
