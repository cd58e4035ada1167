#include "passes/fusion/plan.h"

#include <utility>

#include "ir/graph.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/liveness.h"

namespace tarry {
namespace {

// A plan's peak may be this multiple of the unfused peak, plus spare bytes.
constexpr double kMostGrowth = 1.25;
constexpr double kSpareBytes = 1 << 20;

void Collect(mlir::Operation* op, const Roots& roots, FusionPlan::Unit& unit) {
  if (unit.ops.contains(op)) return;
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    mlir::Operation* producer = operand.get().getDefiningOp();
    if (roots.IsUpdatedInPlace(operand)) {
      unit.target = operand.get();
    } else if (roots.IsLoaded(operand) &&
               !llvm::is_contained(unit.group.roots, producer)) {
      unit.inputs.insert(operand.get());
    } else {
      Collect(producer, roots, unit);
    }
  }
  unit.ops.insert(op);
}

// The stored values that `unit` reads.
llvm::SmallVector<mlir::Value> ReadsOf(const FusionPlan::Unit& unit,
                                       const Roots& roots) {
  llvm::SmallVector<mlir::Value> reads;
  for (mlir::Value input : unit.inputs) reads.push_back(roots.BaseOf(input));
  if (unit.target) reads.push_back(roots.BaseOf(unit.target));
  return reads;
}

// An estimate, since the units are not scheduled yet.
bool IsOverBudget(const FusionPlan& plan, mlir::Block& block, int64_t budget) {
  if (budget == 0) return false;
  auto function = llvm::cast<mlir::func::FuncOp>(block.getParentOp());
  llvm::DenseSet<mlir::Value> donated;
  for (auto [number, result] : llvm::enumerate(block.back().getOperands())) {
    if (DonorOf(function, number)) donated.insert(plan.roots.BaseOf(result));
  }
  double bytes = plan.PeakBytes(donated);
  for (mlir::Value argument : block.getArguments())
    bytes += static_cast<double>(BytesOf(argument));
  return bytes > static_cast<double>(budget);
}

}  // namespace

FusionPlan::FusionPlan(mlir::Block& block, const FusionOptions& options)
    : roots(block, options) {
  std::vector<Group> groups = FormGroups(block, roots, options);
  groups.push_back({.roots = {block.getTerminator()}});
  units.reserve(groups.size());

  // A root that only its own group reads is never stored.
  llvm::DenseSet<mlir::Value> needed;
  for (Group& group : groups) {
    Unit& unit = units.emplace_back(std::move(group));
    if (IsExternal(unit)) {
      mlir::Operation* op = unit.group.roots.front();
      unit.inputs.insert(op->operand_begin(), op->operand_end());
      llvm::append_range(unit.results, op->getResults());
    } else {
      for (mlir::Operation* op : unit.group.roots) Collect(op, roots, unit);
    }
    needed.insert_range(ReadsOf(unit, roots));
  }
  for (Unit& unit : units) {
    for (mlir::Operation* op : unit.ops) {
      if (needed.contains(op->getResult(0)) &&
          llvm::is_contained(unit.group.roots, op)) {
        unit.results.push_back(op->getResult(0));
      }
    }
  }
}

double FusionPlan::PeakBytes(const llvm::DenseSet<mlir::Value>& donated) const {
  Liveness<mlir::Value> liveness;
  for (int time = 0; time < std::ssize(units); ++time) {
    const Unit& unit = units[time];
    if (unit.results.empty() && !IsExternal(unit)) continue;
    for (mlir::Value read : ReadsOf(unit, roots)) liveness.Use(read, time);
    for (mlir::Value result : unit.results)
      liveness.Define(result, donated.contains(result) ? 0 : BytesOf(result),
                      time);
  }
  return liveness.peak().bytes;
}

FusionPlan PlanFusions(mlir::Block& block, const PassOptions& options) {
  FusionOptions first = {options};
  FusionPlan wanted(block, first);
  first.over_budget = IsOverBudget(wanted, block, options.memory_budget);
  if (first.over_budget) wanted = FusionPlan(block, first);
  const double peak = wanted.PeakBytes();
  if (peak <= kSpareBytes) return wanted;

  FusionOptions conservative = {options};
  conservative.short_lives = true;
  conservative.optimize = false;
  FusionPlan unfused(block, conservative);
  const double bound = kMostGrowth * unfused.PeakBytes() + kSpareBytes;
  if (peak <= bound) return wanted;
  if (!options.optimize) return unfused;

  conservative.optimize = true;
  FusionPlan short_lived(block, conservative);
  return std::move(short_lived.PeakBytes() <= bound ? short_lived : unfused);
}

}  // namespace tarry
