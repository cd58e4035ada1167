#include "passes/schedule/provisional_writes.h"

#include <cstdint>
#include <optional>

#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "passes/schedule/schedule.h"

namespace tarry {
namespace {

using ::mlir::OpBuilder;
using ::mlir::Operation;
using ::mlir::Value;

// A copy that takes less time is cheaper than the further launches.
constexpr double kLeastCopySeconds = 2e-6;
// The elements of an argument for each that is written, at least.
constexpr int64_t kLeastSparsity = 8;

// The op that computes the first result of `fusion`, if one does.
Operation* RootOf(FusionOp fusion) {
  return fusion.getBody().front().back().getOperand(0).getDefiningOp();
}

// Whether `fusion` only replaces a small part of its last operand.
bool IsSmallWrite(FusionOp fusion) {
  Operation* root = fusion.getNumResults() == 1 ? RootOf(fusion) : nullptr;
  auto scatter = llvm::dyn_cast_or_null<ScatterOp>(root);
  if (scatter ? scatter.getCombiner() != Combiner::kReplace
              : !llvm::isa_and_nonnull<UpdateSliceOp>(root)) {
    return false;
  }
  const auto arguments = fusion.getBody().getArguments();
  const int64_t written = CountOf(root->getOperand(1));
  return !arguments.empty() && root->getOperand(0) == arguments.back() &&
         written > 0 && kLeastSparsity * written <= CountOf(arguments.back());
}

// The operands that read `value` or a view of it, but for those of the return.
void CollectReads(Value value, llvm::SmallVector<mlir::OpOperand*>& reads) {
  for (mlir::OpOperand& use : value.getUses()) {
    if (IsView(use.getOwner())) {
      CollectReads(use.getOwner()->getResult(0), reads);
    } else if (!llvm::isa<mlir::func::ReturnOp>(use.getOwner())) {
      reads.push_back(&use);
    }
  }
}

llvm::SmallVector<mlir::OpOperand*> ReadsOf(Value value) {
  llvm::SmallVector<mlir::OpOperand*> reads;
  CollectReads(value, reads);
  return reads;
}

// The barriers, and the ops that they depend on.
llvm::DenseSet<Operation*> NeededByBarriers(mlir::Block& block) {
  llvm::DenseSet<Operation*> needed;
  for (Operation& op : llvm::reverse(block)) {
    if (!IsBarrier(&op) && !needed.contains(&op)) continue;
    for (Value operand : op.getOperands()) {
      if (Operation* producer = operand.getDefiningOp())
        needed.insert(producer);
    }
  }
  return needed;
}

void RemoveUnusedInputs(FusionOp fusion) {
  mlir::Block& body = fusion.getBody().front();
  RemoveDeadCode(body);
  for (unsigned i = body.getNumArguments(); i-- > 0;) {
    if (!body.getArgument(i).use_empty()) continue;
    body.eraseArgument(i);
    fusion->eraseOperand(i);
  }
}

// Reads the elements that `write` replaces.
Value AddSave(FusionOp write, OpBuilder& builder) {
  auto save = llvm::cast<FusionOp>(builder.clone(*write));
  Operation* root = RootOf(save);
  const Value target = root->getOperand(0), update = root->getOperand(1);
  OpBuilder inside(root);
  Value old;
  if (auto scatter = llvm::dyn_cast<ScatterOp>(root)) {
    old = inside.create<GatherOp>(root->getLoc(), update.getType(), target,
                                  scatter.getIndices(), scatter.getDims());
  } else {
    auto slice = llvm::cast<UpdateSliceOp>(root);
    old = inside.create<SliceOp>(root->getLoc(), update.getType(), target,
                                 slice.getShifts(), slice.getOffsets(),
                                 slice.getStrides(), slice.getShiftedDims());
  }
  save.getBody().front().back().setOperand(0, old);
  save.setDomain(ShapeOf(old));
  save.getResult(0).setType(old.getType());
  RemoveUnusedInputs(save);
  return save.getResult(0);
}

// Writes the `old` elements back into `written`.
Value AddUndo(FusionOp write, Value old, Value written, OpBuilder& builder) {
  auto undo = llvm::cast<FusionOp>(builder.clone(*write));
  undo->getOpOperands().back().set(written);
  undo->insertOperands(0, old);
  RootOf(undo)->setOperand(
      1, undo.getBody().insertArgument(0U, old.getType(), old.getLoc()));
  RemoveUnusedInputs(undo);
  undo->setDiscardableAttr(kUndoesAttr, builder.getUnitAttr());
  return undo.getResult(0);
}

// Does nothing if a barrier lies among the readers of `write`.
void MakeProvisional(FusionOp write) {
  llvm::SmallVector<mlir::OpOperand*> reads = ReadsOf(write.getResult(0));
  llvm::sort(reads, [](mlir::OpOperand* a, mlir::OpOperand* b) {
    return a->getOwner()->isBeforeInBlock(b->getOwner());
  });
  Operation* first = reads.front()->getOwner();
  Operation* after = reads.back()->getOwner()->getNextNode();
  for (Operation* op = first; op != after; op = op->getNextNode()) {
    if (IsBarrier(op)) return;
  }

  OpBuilder builder(first);
  const Value old = AddSave(write, builder);
  Operation* provisional = builder.clone(*write);
  provisional->setDiscardableAttr(kProvisionalAttr, builder.getUnitAttr());
  const Value written = provisional->getResult(0);
  for (mlir::OpOperand* read : reads) {
    const mlir::Type type = read->get().getType();
    read->set(type == written.getType()
                  ? written
                  : builder.create<ReshapeOp>(write.getLoc(), type, written));
  }
  builder.setInsertionPoint(after);
  write->getOpOperands().back().set(AddUndo(write, old, written, builder));
  MoveToEnd(write);
}

}  // namespace

void MakeWritesProvisional(mlir::func::FuncOp function,
                           const PassOptions& options) {
  const double least_bytes =
      kLeastCopySeconds * options.device.speeds.memory_bytes_per_second / 2;
  const llvm::DenseSet<Operation*> needed = NeededByBarriers(function.front());
  for (auto [number, result] :
       llvm::enumerate(function.front().back().getOperands())) {
    const std::optional<int> donor = DonorOf(function, number);
    auto write = StorageOf(result).getDefiningOp<FusionOp>();
    if (!donor || !write || !needed.contains(write) || !IsSmallWrite(write))
      continue;
    const Value argument = function.getArgument(*donor);
    if (StorageOf(write.getInputs().back()) == argument &&
        static_cast<double>(BytesOf(argument)) >= least_bytes &&
        ReadsOf(argument).size() == 1) {
      MakeProvisional(write);
    }
  }
}

}  // namespace tarry
