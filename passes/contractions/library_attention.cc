#include "passes/contractions/library_attention.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <tuple>

#include "ir/dialect.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/contractions/routines.h"
#include "support/routines.h"

namespace tarry {
namespace {

// The library compiles a kernel for each size. That does not pay for a call
// that is too small to tune, nor for decoding, whose keys grow at each step.
constexpr int64_t kLeastWork = 1 << 27;
constexpr int64_t kLeastQueries = 64;
// Delta is a sum of products of the output, after a few views and conversions.
constexpr int kMostStepsToDelta = 8;

// Whether `call` is of `routine`, with no optional operand.
bool IsPlain(CallOp call, std::string_view routine) {
  return call && std::string_view(call.getRoutine()) == routine &&
         static_cast<int>(call.getNumOperands()) ==
             AttentionBiasPosition(/*gradients=*/routine != kAttention);
}

bool IsWorthOffering(CallOp call) {
  const StridedView query = ViewsOf(call)[kAttentionQuery];
  return call.getTunable() && IsHalf(ElementOf(query.base)) &&
         static_cast<int64_t>(call.getWork()) >= kLeastWork &&
         query.sizes[1] >= kLeastQueries;
}

bool HaveSameOperands(CallOp first, CallOp second) {
  const auto same = [](const StridedView& a, const StridedView& b) {
    return std::tie(a.base, a.offset, a.sizes, a.strides) ==
           std::tie(b.base, b.offset, b.sizes, b.strides);
  };
  const auto views = ViewsOf(first);
  return first.getParametersAttr() == second.getParametersAttr() &&
         std::equal(views.begin(), views.begin() + first.getNumOperands(),
                    ViewsOf(second).begin(), same);
}

// Whether at most `steps` ops lead from `source` to `value`.
bool DependsOn(mlir::Value value, mlir::Value source, int steps) {
  if (value == source) return true;
  mlir::Operation* op = value.getDefiningOp();
  return op != nullptr && steps > 0 &&
         llvm::any_of(op->getOperands(), [&](mlir::Value operand) {
           return DependsOn(operand, source, steps - 1);
         });
}

void Offer(CallOp call) {
  mlir::Builder b(call.getContext());
  mlir::NamedAttrList parameters(call.getParametersAttr());
  parameters.set("library", b.getDenseI64ArrayAttr({1}));
  call.setParametersAttr(parameters.getDictionary(b.getContext()));
}

// Replaces `keys` and the call for the query's gradient with one offered call,
// if the forward call that gave their logsumexp and delta is in this graph.
void MergeGradients(CallOp keys) {
  const mlir::Value logsumexp = keys.getOperand(kAttentionLogsumexp);
  auto forward = logsumexp.getDefiningOp<CallOp>();
  if (!IsPlain(forward, kAttention) ||
      !DependsOn(keys.getOperand(kAttentionDelta), forward.getResult(0),
                 kMostStepsToDelta)) {
    return;
  }
  const auto users = logsumexp.getUsers();
  const auto found = llvm::find_if(users, [&](mlir::Operation* user) {
    auto call = llvm::dyn_cast<CallOp>(user);
    return IsPlain(call, kAttentionQueryGradient) &&
           HaveSameOperands(call, keys);
  });
  if (found == users.end()) return;
  auto query = llvm::cast<CallOp>(*found);

  llvm::SmallVector<StridedView> operands = ViewsOf(keys);
  operands.truncate(keys.getNumOperands());
  operands.push_back(StridedView::Dense(forward.getResult(0)));
  const llvm::SmallVector<mlir::Type> results = {query.getResult(0).getType(),
                                                 keys.getResult(0).getType(),
                                                 keys.getResult(1).getType()};
  CallOp merged = CallInPlaceOf(query->isBeforeInBlock(keys) ? query : keys,
                                kAttentionGradients, operands, results, {});
  merged.setParametersAttr(keys.getParametersAttr());
  // It takes five products, where the key's and value's gradients take four.
  merged.setWork(keys.getWork() / 4 * 5);
  merged.setTunable(true);
  Offer(merged);
  query->replaceAllUsesWith(merged.getResults().take_front());
  keys->replaceAllUsesWith(merged.getResults().drop_front());
  query.erase();
  keys.erase();
}

}  // namespace

void OfferAttention(mlir::func::FuncOp function) {
  const auto offerable = [&](std::string_view routine) {
    return llvm::filter_to_vector(function.getOps<CallOp>(), [&](CallOp call) {
      return IsPlain(call, routine) && IsWorthOffering(call);
    });
  };
  for (CallOp call : offerable(kAttentionKeyGradients)) MergeGradients(call);
  for (CallOp call : offerable(kAttention)) Offer(call);
}

}  // namespace tarry
