#include "passes/sharding/partials.h"

#include <optional>
#include <vector>

#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tarry::sharding {
namespace {

using Uses = llvm::MutableArrayRef<mlir::OpOperand>;

// Whether `value` is a finite constant other than zero. Any other factor may be
// infinite, which would turn a device's zero term into NaN.
bool IsOrdinaryFactor(mlir::Value value) {
  auto number = llvm::dyn_cast_or_null<mlir::FloatAttr>(ConstantOf(value));
  return number && number.getValue().isFiniteNonZero();
}

Uses LinearOperandsOfMap(MapOp op, Combiner combiner) {
  const Uses all = op->getOpOperands();
  if (ElementOf(op).isInteger(1)) return {};
  if (op.getFunction() == FunctionOf(combiner)) return all;
  if (combiner != Combiner::kAdd) return {};
  switch (op.getFunction()) {
    case ScalarFunction::kNeg:
    case ScalarFunction::kSub:
      return all;
    case ScalarFunction::kConvert: {
      const mlir::Type from = ElementOf(all[0].get()), to = ElementOf(op);
      return Widened(from) == to ? all : Uses();
    }
    case ScalarFunction::kMul:
      if (IsOrdinaryFactor(all[0].get())) return all.take_back();
      [[fallthrough]];
    case ScalarFunction::kDiv:
      return IsOrdinaryFactor(all[1].get()) ? all.take_front() : Uses();
    default:
      return {};
  }
}

// If these operands of `op` are partial under `combiner`, so is its result.
Uses LinearOperands(mlir::Operation* op, Combiner combiner) {
  const Uses all = op->getOpOperands();
  return llvm::TypeSwitch<mlir::Operation*, Uses>(op)
      .Case<ViewLike, SliceOp>([&](auto) { return all.take_front(); })
      .Case([&](ConcatenateOp) { return all; })
      .Case([&](ReduceOp op) {
        return op.getCombiner() == combiner ? all : Uses();
      })
      .Case([&](MapOp op) { return LinearOperandsOfMap(op, combiner); })
      .Default(Uses());
}

// An op that could work on partial operands and yield a partial result. The
// result has no more elements than those operands, and if `saves`, fewer.
struct Carrier {
  mlir::Operation* op;
  Combiner combiner;
  Uses operands;
  bool saves;
};

// Partial values with one use form trees. Returns the trees' inner ops, in
// program order.
std::vector<Carrier> FindCarriers(const Plan& plan, int64_t most_bytes) {
  std::vector<Carrier> carriers;
  llvm::DenseMap<mlir::Value, Combiner> carried;
  const auto partial_of = [&](mlir::Value value) -> std::optional<Combiner> {
    if (!value.hasOneUse()) return std::nullopt;
    if (carried.contains(value)) return carried.at(value);
    const Distribution from = plan.yielded.lookup(value);
    return from.partial_axes.all() ? from.partial : std::nullopt;
  };
  const auto is_split = [&](mlir::Value value) {
    return !carried.contains(value) && !ConstantOf(value) &&
           !plan.yielded.lookup(value).sharding.replicated();
  };
  for (mlir::Operation& op : plan.body().without_terminator()) {
    std::optional<Combiner> combiner;
    for (mlir::Value operand : op.getOperands()) {
      if (!combiner) combiner = partial_of(operand);
    }
    const mlir::Value result = op.getResult(0);
    if (!combiner || CountOf(result) == 0) continue;
    // An op that is split only for its readers' sake can wait with that.
    if (plan.IsSplit(&op) && (llvm::any_of(op.getOperands(), is_split) ||
                              PartialBytes(result) > most_bytes))
      continue;
    const Uses operands = LinearOperands(&op, *combiner);
    int64_t count = 0;
    for (mlir::OpOperand& use : operands) {
      if (partial_of(use.get()) == combiner) count += CountOf(use.get());
    }
    if (count < CountOf(result)) continue;
    carried[result] = *combiner;
    carriers.push_back({&op, *combiner, operands, count > CountOf(result)});
  }
  return carriers;
}

}  // namespace

void BroadcastScatters(Plan& plan) {
  for (ScatterOp scatter : plan.body().getOps<ScatterOp>()) {
    const bool rounds = llvm::isa<mlir::FloatType>(ElementOf(scatter)) &&
                        (scatter.getCombiner() == Combiner::kAdd ||
                         scatter.getCombiner() == Combiner::kMul);
    if (!rounds || plan.IsSplit(scatter) || CountOf(scatter) == 0) continue;
    // No two devices read the same element of a value that is only read split.
    if (scatter->hasOneUse() &&
        !plan.wanted.lookup(&*scatter->use_begin()).sharding.replicated()) {
      continue;
    }
    plan.first_device_only.insert(scatter);
    plan.yielded[scatter] = {.partial = Combiner::kAdd};
  }
}

void BroadcastLibraryCalls(Plan& plan) {
  for (mlir::Operation& op : plan.body().without_terminator()) {
    if (!llvm::isa<CallLike>(op)) continue;
    const auto rounds = [](mlir::Value result) {
      return IsFloat(DTypeOf(result)) && CountOf(result) > 0;
    };
    if (llvm::none_of(op.getResults(), rounds) || plan.IsSplit(&op)) continue;
    plan.first_device_only.insert(&op);
    for (mlir::Value result : op.getResults())
      plan.yielded[result] = {.partial = Combiner::kAdd};
  }
}

bool CarryPartials(Plan& plan, int64_t most_bytes) {
  bool made_whole = false;
  const std::vector<Carrier> carriers = FindCarriers(plan, most_bytes);
  for (const Carrier& carrier : llvm::reverse(carriers)) {
    const mlir::Value result = carrier.op->getResult(0);
    const bool leads_to_saving =
        result.hasOneUse() &&
        plan.wanted.lookup(&*result.use_begin()).partial == carrier.combiner;
    if (!carrier.saves && !leads_to_saving) continue;
    made_whole |= plan.IsSplit(carrier.op);
    const Distribution partial = {.partial = carrier.combiner};
    plan.yielded[result] = partial;
    for (mlir::OpOperand& use : carrier.op->getOpOperands())
      plan.wanted[&use] = {};
    for (mlir::OpOperand& use : carrier.operands) plan.wanted[&use] = partial;
  }
  return made_whole;
}

}  // namespace tarry::sharding
