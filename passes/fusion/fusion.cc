#include "passes/fusion/fusion.h"

#include <utility>
#include <vector>

#include "ir/dialect.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "mlir/IR/IRMapping.h"
#include "passes/fusion/groups.h"
#include "passes/fusion/roots.h"

namespace tarry {
namespace {

// What goes into one fusion.
struct Contents {
  llvm::SmallSetVector<mlir::Operation*, 8> ops;  // Operands before users.
  llvm::SmallSetVector<mlir::Value, 8> inputs;
  // What is updated in place. It gets an argument of its own, since the kernel
  // may read the old value as well.
  mlir::Value target;
};

void Collect(mlir::Operation* op, const Group& group, const Roots& roots,
             Contents& contents) {
  if (contents.ops.contains(op)) return;
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    mlir::Operation* producer = operand.get().getDefiningOp();
    if (roots.IsUpdatedInPlace(operand)) {
      contents.target = operand.get();
    } else if (roots.IsLoaded(operand) &&
               !llvm::is_contained(group.roots, producer)) {
      contents.inputs.insert(operand.get());
    } else {
      Collect(producer, group, roots, contents);
    }
  }
  contents.ops.insert(op);
}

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

  void AddFusion(const Group& group, const Contents& contents,
                 mlir::ValueRange results) {
    auto inputs = llvm::map_to_vector(
        contents.inputs, [&](mlir::Value input) { return Stored(input); });
    if (contents.target) inputs.push_back(Stored(contents.target));
    mlir::Operation* first = group.roots.front();
    ReduceOp reduction = group.reduction;
    auto fusion = builder_.create<FusionOp>(
        first->getLoc(), results.getTypes(), inputs,
        reduction ? ShapeOf(reduction.getInput())
                  : ShapeOf(first->getResult(0)),
        reduction ? reduction.getDims() : llvm::ArrayRef<int64_t>());
    stored_.map(results, fusion.getResults());

    mlir::Block& body = fusion.getBody().emplaceBlock();
    auto inside = mlir::OpBuilder::atBlockEnd(&body);
    mlir::IRMapping values;
    for (mlir::Value input : contents.inputs) {
      values.map(input, body.addArgument(input.getType(), input.getLoc()));
    }
    for (mlir::Operation* op : contents.ops) inside.clone(*op, values);
    if (const mlir::Value target = contents.target) {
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
  const Roots roots(block, options);
  std::vector<Group> groups = FormGroups(block, roots, options);
  mlir::Operation* old_return = block.getTerminator();
  groups.push_back({.roots = {old_return}});

  // A root that only its own group reads is never stored.
  llvm::DenseSet<mlir::Value> needed;
  std::vector<Contents> contents(groups.size());
  for (auto [group, inside] : llvm::zip(groups, contents)) {
    for (mlir::Operation* op : group.roots) {
      if (roots.RoleOf(op) != Role::kExternal) {
        Collect(op, group, roots, inside);
        continue;
      }
      for (mlir::OpOperand& operand : op->getOpOperands()) {
        inside.inputs.insert(StoredFormOf(operand));
      }
    }
    for (mlir::Value input : inside.inputs) needed.insert(roots.BaseOf(input));
    if (inside.target) needed.insert(roots.BaseOf(inside.target));
  }

  Rebuilder rebuilder(block, roots);
  for (auto [group, inside] : llvm::zip(groups, contents)) {
    if (roots.RoleOf(group.roots.front()) == Role::kExternal) {
      rebuilder.AddExternal(group.roots.front());
      continue;
    }
    llvm::SmallVector<mlir::Value> results;
    for (mlir::Operation* op : inside.ops) {
      if (needed.contains(op->getResult(0)) &&
          llvm::is_contained(group.roots, op)) {
        results.push_back(op->getResult(0));
      }
    }
    if (!results.empty()) rebuilder.AddFusion(group, inside, results);
  }

  for (mlir::Operation* op = old_return; op != nullptr;) {
    std::exchange(op, op->getPrevNode())->erase();
  }
}

}  // namespace tarry
