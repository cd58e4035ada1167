#include "passes/analysis/recomputation.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/graph.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/cost.h"
#include "support/recompute.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

// Bound a kernel's compile time and its number of arguments.
constexpr size_t kMostOps = 512;
constexpr size_t kMostSources = 128;

double Ratio(Value a, Value b) {
  return static_cast<double>(CountOf(a)) / static_cast<double>(CountOf(b));
}

bool IsRepeatable(Operation* op) {
  if (llvm::isa<ConcatenateOp>(op))
    return op->getNumOperands() <= kMostInlinedPieces;
  return llvm::isa<Recomputable>(op);
}

// Whether a reader's kernel can compute the result of `op` as it goes.
bool FitsInKernel(Operation* op, double sweeps) {
  if (llvm::isa<DotOp, ScatterOp>(op)) return false;
  return TermsOf(op) <= kLongestUnrolledLoop || sweeps < kSparseCoverage ||
         op->hasAttr(kInOrderAttr);
}

bool NeedsMemory(mlir::OpOperand& operand, bool in_one_kernel) {
  Operation* op = operand.getOwner();
  if (llvm::isa<mlir::func::ReturnOp, CollectiveLike>(op) ||
      (llvm::isa<CallLike>(op) && !llvm::isa<Recomputable>(op)))
    return true;
  if (!in_one_kernel) return false;
  if (llvm::isa<DotOp>(op)) return !IsMatrixOfThinProduct(operand);
  if (llvm::isa<ScatterOp>(op)) return operand.getOperandNumber() == 0;
  // A kernel reuses a broadcast element only if it can unroll the broadcast.
  return llvm::isa<ReindexOp>(op) &&
         Ratio(op->getResult(0), operand.get()) > kLongestUnrolledLoop;
}

}  // namespace

double Formula::Instructions() const {
  double total = 0;
  for (auto [op, elements] : ops)
    total += elements * InstructionsPerElement(op);
  return total;
}

double CoverageOf(mlir::OpOperand& operand) {
  Operation* op = operand.getOwner();
  if (!llvm::isa<SliceOp, GatherOp, ReindexOp>(op)) return 1;
  return std::min(Ratio(op->getResult(0), operand.get()), 1.0);
}

bool IsComparedWithItself(Value value) {
  llvm::SetVector<Value> derived;
  derived.insert(value);
  const auto is_derived = [&](Value x) { return derived.contains(x); };
  for (size_t i = 0; i < derived.size(); ++i) {
    for (Operation* user : derived[i].getUsers()) {
      auto reduce = llvm::dyn_cast<ReduceOp>(user);
      if (llvm::isa<ContractionLike>(user) ||
          (reduce && reduce.getCombiner() == Combiner::kAdd)) {
        continue;
      }
      if (!IsComparison(user)) {
        derived.insert(user->result_begin(), user->result_end());
      } else if (llvm::all_of(user->getOperands(), is_derived) &&
                 !llvm::all_equal(user->getOperands())) {
        return true;
      }
    }
  }
  return false;
}

bool IsComparison(Operation* op) {
  auto map = llvm::dyn_cast<MapOp>(op);
  return map && SignatureOf(map.getFunction()).types ==
                    ScalarSignature::Types::kComparison;
}

bool IsMatrixOfThinProduct(mlir::OpOperand& operand) {
  auto dot = llvm::dyn_cast<DotOp>(operand.getOwner());
  if (!dot) return false;
  const int64_t other_side = operand.getOperandNumber() == 0 ? -1 : -2;
  return ShapeOf(dot).end()[other_side] <= kLongestUnrolledLoop;
}

ImplicitValues::ImplicitValues(mlir::Block& block, bool in_one_kernel,
                               int64_t storable_bytes)
    : storable_bytes_(storable_bytes) {
  for (Operation& op : block) {
    if (std::optional<Formula> formula = Derive(&op)) {
      entries_[op.getResult(0)].formula = *std::move(formula);
    }
  }
  if (entries_.empty()) return;
  CountSweeps(block);
  RequireMemory(block, in_one_kernel);

  // Derive the formulas again, with the stored values now acting as sources.
  llvm::DenseMap<Value, Entry> candidates;
  candidates.swap(entries_);
  for (Operation& op : block) {
    std::optional<Formula> formula = Derive(&op);
    if (!formula) continue;
    const Value value = op.getResult(0);
    const auto candidate = candidates.find(value);
    if (candidate == candidates.end()) continue;
    auto [_, decision, sweeps] = candidate->second;
    if (in_one_kernel && !FitsInKernel(&op, sweeps))
      decision = Decision::kNeeded;
    if (in_one_kernel && decision == Decision::kImplicit &&
        BytesOf(value) <= storable_bytes &&
        PaysToStore(formula->Instructions(), BytesOf(ElementOf(value)),
                    sweeps)) {
      decision = Decision::kReused;
    }
    entries_[value] = {*std::move(formula), decision, sweeps};
  }
}

ImplicitValues::Decision ImplicitValues::DecisionFor(Value value) const {
  const auto entry = entries_.find(value);
  return entry == entries_.end() ? Decision::kOrdinary : entry->second.decision;
}

std::optional<Formula> ImplicitValues::Derive(Operation* op) const {
  if (!IsRepeatable(op)) return std::nullopt;
  const int64_t count = CountOf(op->getResult(0));
  if (!IsExpansion(count, 0)) return std::nullopt;

  Formula formula;
  int64_t source_count = 0;
  const auto add_source = [&](Value source) {
    if (llvm::is_contained(formula.sources, source)) return;
    formula.sources.push_back(source);
    source_count += std::min(CountOf(source), count);
  };
  for (Value operand : op->getOperands()) {
    if (!Contains(operand)) {
      add_source(operand);
      continue;
    }
    const Formula& part = FormulaOf(operand);
    llvm::for_each(part.sources, add_source);
    for (auto [inner, elements] : part.ops) {
      double& most = formula.ops[inner];
      most = std::max(most, elements * static_cast<double>(TermsOf(op)));
    }
  }
  formula.ops[op] = 1;
  if (!IsExpansion(count, source_count, storable_bytes_) ||
      formula.ops.size() > kMostOps || formula.sources.size() > kMostSources) {
    return std::nullopt;
  }
  return formula;
}

void ImplicitValues::CountSweeps(mlir::Block& block) {
  // For each value, the fraction that each final reader of its formula needs.
  // Two paths to one reader share their work.
  llvm::DenseMap<Value, llvm::SmallMapVector<Operation*, double, 4>> readers;
  for (Operation& op : llvm::reverse(block)) {
    if (op.getNumResults() != 1 || !Contains(op.getResult(0))) continue;
    llvm::SmallMapVector<Operation*, double, 4> own;
    for (mlir::OpOperand& use : op.getUses()) {
      const auto add = [&](Operation* reader, double part) {
        own[reader] = std::max(own[reader], part * CoverageOf(use));
      };
      Operation* user = use.getOwner();
      if (user->getNumResults() != 1 || !Contains(user->getResult(0))) {
        add(user, 1);
        continue;
      }
      for (auto [reader, part] : readers[user->getResult(0)]) add(reader, part);
    }
    for (auto [reader, part] : own) entries_[op.getResult(0)].sweeps += part;
    readers[op.getResult(0)] = std::move(own);
  }
}

void ImplicitValues::RequireMemory(mlir::Block& block, bool in_one_kernel) {
  for (Operation& op : block) {
    for (mlir::OpOperand& operand : op.getOpOperands()) {
      Value value = operand.get();
      if (!Contains(value) || !NeedsMemory(operand, in_one_kernel)) continue;
      // Store the base of any views, not the view.
      for (Operation* view = value.getDefiningOp();
           llvm::isa<ViewLike>(view) &&
           CountOf(view->getOperand(0)) == CountOf(value) &&
           entries_.contains(view->getOperand(0));
           view = value.getDefiningOp()) {
        value = view->getOperand(0);
      }
      entries_[value].decision = Decision::kNeeded;
    }
  }
}

}  // namespace tarry
