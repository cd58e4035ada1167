#include "passes/fusion/fusion.h"

#include <utility>

#include "ir/dialect.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/IR/IRMapping.h"
#include "passes/fusion/plan.h"
#include "passes/fusion/roots.h"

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
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      operands.map(operand.get(), Viewed(operand.get(), StoredFormOf(operand)));
    }
    stored_.map(op->getResults(), builder_.clone(*op, operands)->getResults());
  }

  void AddFusion(const FusionPlan::Step& step) {
    const mlir::ValueRange results = step.results;
    auto inputs = llvm::map_to_vector(
        step.inputs, [&](mlir::Value input) { return Stored(input); });
    if (step.target) inputs.push_back(Stored(step.target));
    mlir::Operation* first = step.group.roots.front();
    ReduceOp reduction = step.group.reduction;
    auto fusion = builder_.create<FusionOp>(
        first->getLoc(), results.getTypes(), inputs,
        reduction ? ShapeOf(reduction.getInput())
                  : ShapeOf(first->getResult(0)),
        reduction ? reduction.getDims() : llvm::ArrayRef<int64_t>());
    stored_.map(results, fusion.getResults());

    mlir::Block& body = fusion.getBody().emplaceBlock();
    auto inside = mlir::OpBuilder::atBlockEnd(&body);
    mlir::IRMapping values;
    for (mlir::Value input : step.inputs) {
      values.map(input, body.addArgument(input.getType(), input.getLoc()));
    }
    for (mlir::Operation* op : step.ops) inside.clone(*op, values);
    if (const mlir::Value target = step.target) {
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

  // Repeats the movement that leads from `base` to `value`.
  mlir::Value Viewed(mlir::Value value, mlir::Value base) {
    if (value == base) return Stored(base);
    mlir::Operation* op = value.getDefiningOp();
    mlir::IRMapping operand;
    operand.map(op->getOperand(0), Viewed(op->getOperand(0), base));
    return builder_.clone(*op, operand)->getResult(0);
  }

  mlir::OpBuilder builder_;
  const Roots& roots_;
  mlir::IRMapping stored_;
};

}  // namespace

void Fuse(mlir::func::FuncOp function, const FusionOptions& options) {
  mlir::Block& block = function.front();
  const FusionPlan plan = PlanFusions(block, options);
  mlir::Operation* old_return = block.getTerminator();
  Rebuilder rebuilder(block, plan.roots);
  for (const FusionPlan::Step& step : plan.steps) {
    if (plan.IsExternal(step)) {
      rebuilder.AddExternal(step.group.roots.front());
    } else if (!step.results.empty()) {
      rebuilder.AddFusion(step);
    }
  }

  for (mlir::Operation* op = old_return; op != nullptr;) {
    std::exchange(op, op->getPrevNode())->erase();
  }
}

}  // namespace tarry
