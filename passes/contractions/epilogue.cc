#include "passes/contractions/epilogue.h"

#include <cmath>

#include "ir/graph.h"
#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SetVector.h"
#include "passes/contractions/activations.h"
#include "passes/simplify/rules.h"
#include "support/routines.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

bool TakesEpilogue(CallOp call) {
  return FamilyOf(call.getRoutine()) == kMatmul && call.getViews() &&
         call.getNumOperands() == 2 && ElementOf(call.getOperand(0)).isF32() &&
         TypeOf(call.getResult(0)).getRank() == 2;
}

// Follows `value` forward through the reshapes that are its only users.
Value PastReshapes(Value value) {
  while (value.hasOneUse() && KeepsOrder(*value.user_begin()))
    value = value.user_begin()->getResult(0);
  return value;
}

// Whether a routine reads `value`, perhaps through views.
bool IsReadByRoutine(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation* user) {
    return llvm::isa<ViewLike>(user) ? IsReadByRoutine(user->getResult(0))
                                     : llvm::isa<CallLike>(user);
  });
}

Value BeforeReshapes(Value value) {
  while (KeepsOrder(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

// Adds the locations of the ops that do work between `value` and `result`.
void AddLocations(Value value, Value result,
                  llvm::SetVector<mlir::Location>& locations) {
  if (value == result) return;
  for (Operation* user : value.getUsers()) {
    if (!llvm::isa<MovementLike>(user)) locations.insert(user->getLoc());
    AddLocations(user->getResult(0), result, locations);
  }
}

void TakeActivation(const MatchedActivation& matched, Epilogue& epilogue) {
  epilogue.activation.kind = matched.kind;
  epilogue.result = matched.result;
  const bool are_constants = llvm::all_of(matched.arguments, [](Value value) {
    return !value || ConstantOf(value);
  });
  for (auto [i, argument] : llvm::enumerate(matched.arguments)) {
    const mlir::TypedAttr constant = argument ? ConstantOf(argument) : nullptr;
    epilogue.activation.arguments[i] =
        constant ? static_cast<float>(NumberOf(constant))
                 : (i == 0 ? -INFINITY : INFINITY);
    if (are_constants) continue;
    epilogue.arguments.push_back(argument && !constant
                                     ? argument.getDefiningOp()->getOperand(0)
                                     : nullptr);
  }
}

}  // namespace

Value RepeatedRow(Value addend, int64_t columns) {
  if (TypeOf(addend).getRank() == 0 || ShapeOf(addend).back() != columns)
    return nullptr;
  const StridedView view =
      SlicedView(addend, [](StridedView&) { return true; });
  for (auto [size, stride] :
       llvm::zip(llvm::drop_end(view.sizes), view.strides)) {
    if (size > 1 && stride != 0) return nullptr;
  }
  return CountOf(view.base) == columns && view.strides.back() == 1 ? view.base
                                                                   : nullptr;
}

Value StoredTensorOf(Value value) {
  value = BeforeReshapes(value);
  auto argument = llvm::dyn_cast<mlir::BlockArgument>(value);
  if (!argument)
    return llvm::isa<CallLike>(value.getDefiningOp()) ? value : nullptr;
  auto function =
      llvm::cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
  const bool is_donor =
      llvm::any_of(llvm::seq(function.getNumResults()), [&](unsigned result) {
        return DonorOf(function, result) == argument.getArgNumber();
      });
  return is_donor ? nullptr : value;
}

Epilogue Epilogue::Match(Value sums) {
  Epilogue epilogue = {.result = sums};
  // The bias is added first, so a bias after the addend is left to a kernel.
  while (!epilogue.addend) {
    const Value term = PastReshapes(epilogue.result);
    if (!term.hasOneUse()) break;
    auto add = llvm::dyn_cast<MapOp>(*term.user_begin());
    if (!add || add.getFunction() != ScalarFunction::kAdd) break;
    const Value other = add.getOperand(add.getOperand(0) == term ? 1 : 0);
    const Value base = BeforeReshapes(other);
    if (Value row = RepeatedRow(other, ShapeOf(sums).back());
        row && !epilogue.bias) {
      epilogue.bias = row;
    } else if (StoredTensorOf(base) ||
               (base.getDefiningOp<MapOp>() && IsReadByRoutine(base))) {
      epilogue.addend = base;
    } else {
      break;
    }
    epilogue.result = add;
  }
  if (const auto matched = MatchActivation(PastReshapes(epilogue.result)))
    TakeActivation(*matched, epilogue);
  return epilogue;
}

void Epilogue::FuseInto(CallOp call) const {
  if (!bias && !addend && activation.kind == Activation::kNone) return;
  llvm::SetVector<mlir::Location> locations;
  locations.insert(call.getLoc());
  AddLocations(call.getResult(0), result, locations);
  call->setLoc(mlir::FusedLoc::get(call.getContext(), locations.getArrayRef()));
  call->moveBefore(result.getDefiningOp());
  GraphBuilder b(call.getContext());
  b.InsertBefore(call);
  llvm::SmallVector<StridedView> views = ViewsOf(call);
  const StridedView written = views.pop_back_val();
  if (bias) views.push_back({bias, {CountOf(bias)}, {1}});
  if (addend) views.push_back({addend, written.sizes, written.strides});
  for (auto [argument, constant] : llvm::zip(arguments, activation.arguments)) {
    views.push_back(StridedView::Dense(
        argument ? argument
                 : b.Constant(NumberAttr(ElementOf(result), constant), {})));
  }
  call->setOperands(llvm::map_to_vector(
      views, [](const StridedView& view) { return view.base; }));
  views.push_back(written);
  SetViews(call, views);

  if (activation.kind != Activation::kNone) {
    mlir::NamedAttrList parameters(call.getParametersAttr());
    parameters.set(
        Activation::kParameter,
        mlir::DenseI64ArrayAttr::get(call.getContext(), activation.Encode()));
    call.setParametersAttr(parameters.getDictionary(call.getContext()));
  }

  b.InsertBefore(result.getDefiningOp());
  Value replacement = call.getResult(0);
  if (replacement.getType() != result.getType())
    replacement = b.Reshape(replacement, ShapeOf(result));
  Value(result).replaceAllUsesWith(replacement);
}

void FuseEpilogues(mlir::func::FuncOp function) {
  // A call moves when it takes an epilogue, so they are listed first.
  for (CallOp call : llvm::to_vector(function.getOps<CallOp>())) {
    if (TakesEpilogue(call)) Epilogue::Match(call.getResult(0)).FuseInto(call);
  }
  RemoveDeadCode(function.front());
}

}  // namespace tarry
