#include "passes/simplify/simplify.h"

#include "ir/graph.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "passes/simplify/rules.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

bool IsPrimitive(Operation* op) { return llvm::isa<PrimitiveOpInterface>(op); }

bool IsDead(Operation* op) { return op->use_empty() && IsPrimitive(op); }

bool IsEmpty(Value value) { return llvm::is_contained(ShapeOf(value), 0); }

bool TouchesEmpty(Operation* op) {
  return llvm::all_of(op->getResults(), IsEmpty) ||
         llvm::any_of(op->getOperands(), IsEmpty);
}

// Primitives are equal if they compute the same value. Checks that differ only
// in what they report are equal too, since the first would be the one to fail.
struct SameValue : llvm::DenseMapInfo<Operation*> {
  // NOLINTBEGIN(readability-identifier-naming)
  static unsigned getHashValue(const Operation* key) {
    auto* op = const_cast<Operation*>(key);
    llvm::hash_code hash =
        llvm::hash_combine(op->getName(), op->getResult(0).getType());
    if (!llvm::isa<CheckOp>(op)) {
      hash = llvm::hash_combine(hash, op->hashProperties());
    }
    for (Value operand : op->getOperands()) {
      hash = llvm::hash_combine(hash, operand);
    }
    return hash;
  }

  static bool isEqual(const Operation* key, Operation* b) {
    auto* a = const_cast<Operation*>(key);
    if (a == b) return true;
    for (Operation* op : {a, b}) {
      if (op == getEmptyKey() || op == getTombstoneKey()) return false;
    }
    return a->getName() == b->getName() &&
           a->getResult(0).getType() == b->getResult(0).getType() &&
           llvm::equal(a->getOperands(), b->getOperands()) &&
           (llvm::isa<CheckOp>(a) ||
            a->getName().compareOpProperties(a->getPropertiesStorage(),
                                             b->getPropertiesStorage()));
  }
  // NOLINTEND(readability-identifier-naming)
};

Value WithoutEmpties(Operation* op, GraphBuilder& b) {
  const Value result = op->getResult(0);
  if (llvm::isa<ConstantOp>(op)) return nullptr;
  if (IsEmpty(result)) return b.Filled(result, 0);
  return llvm::TypeSwitch<Operation*, Value>(op)
      .Case([&](ReduceOp op) {
        return b.Constant(IdentityOf(op.getCombiner(), ElementOf(op)),
                          ShapeOf(op));
      })
      .Case([&](ConcatenateOp op) {
        llvm::SmallVector<Value> inputs(op.getInputs());
        llvm::erase_if(inputs, IsEmpty);
        return b.Concatenate(inputs, op.getDim());
      })
      .Case<UpdateSliceOp, ScatterOp>([](auto op) { return op.getInput(); })
      .Default([&](auto) { return b.Filled(result, 0); });
}

Value ApplyRules(Operation* op, GraphBuilder& b) {
  if (TouchesEmpty(op)) return WithoutEmpties(op, b);
  if (llvm::isa<ViewLike, SliceOp>(op)) {
    if (const mlir::TypedAttr constant = ConstantOf(op->getOperand(0))) {
      return b.Constant(constant, ShapeOf(op->getResult(0)));
    }
  }
  return llvm::TypeSwitch<Operation*, Value>(op)
      .Case<MapOp, ReindexOp, ReshapeOp, IotaOp, SliceOp, UpdateSliceOp,
            ConcatenateOp, GatherOp, ScatterOp, ReduceOp, ScanOp, CheckOp>(
          [&](auto op) { return Simplified(op, b); })
      .Default([](Operation*) { return nullptr; });
}

class Simplifier : public GraphBuilder {
 public:
  using GraphBuilder::GraphBuilder;

  void Run(mlir::Block& block, Rule rule) {
    RemoveDeadCode(block);
    for (Operation& op : llvm::make_early_inc_range(block)) {
      if (!IsPrimitive(&op)) continue;
      InsertBefore(&op);
      if (llvm::isa<CallOp>(op)) {
        DropEmpties(&op);
        continue;
      }
      Value value = rule && !TouchesEmpty(&op) ? rule(&op, *this) : nullptr;
      if (!value) value = Resolve(&op);
      if (value == op.getResult(0)) continue;
      op.getResult(0).replaceAllUsesWith(value);
      Retire(&op);
    }
    RemoveDeadCode(block);
  }

 private:
  // The only rule for a call, which may have several results.
  void DropEmpties(Operation* call) {
    const bool is_void = TouchesEmpty(call);
    for (Value result : call->getResults()) {
      if (is_void || IsEmpty(result))
        result.replaceAllUsesWith(Filled(result, 0));
    }
    if (call->use_empty()) Retire(call);
  }

  Value Resolve(Operation* op) {
    if (Value value = ApplyRules(op, *this)) return value;
    // Duplicate dots and convolutions are kept: activation checkpointing
    // repeats them on purpose, so that the first result can be freed.
    if (llvm::isa<DotOp, ConvolutionOp>(op)) return op->getResult(0);
    return (*known_.insert(op).first)->getResult(0);
  }

  Value Finish(Operation* op) override {
    const Value value = Resolve(op);
    if (value != op->getResult(0)) op->erase();
    return value;
  }

  // Unlinks `op` and all that only it used, so that rules see true use counts.
  // They stay allocated until the walk ends, as a rule may keep tables of them.
  void Retire(Operation* op) {
    for (llvm::SmallVector<Operation*> dead = {op}; !dead.empty();) {
      Operation* next = dead.pop_back_val();
      if (auto it = known_.find(next); it != known_.end() && *it == next) {
        known_.erase(it);
      }
      for (mlir::OpOperand& operand : next->getOpOperands()) {
        Operation* producer = operand.get().getDefiningOp();
        operand.drop();
        if (producer && IsDead(producer)) dead.push_back(producer);
      }
    }
  }

  llvm::DenseSet<Operation*, SameValue> known_;
};

}  // namespace

void Simplify(mlir::func::FuncOp function, Rule rule) {
  Simplifier(function.getContext()).Run(function.front(), rule);
}

}  // namespace tarry
