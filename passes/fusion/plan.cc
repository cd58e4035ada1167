#include "passes/fusion/plan.h"

#include <algorithm>
#include <utility>

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

// A plan may take this many times the unfused peak, and this many bytes more.
constexpr double kMostGrowth = 1.25;
constexpr double kSpareBytes = 1 << 20;

void Collect(mlir::Operation* op, const Roots& roots, FusionPlan::Step& step) {
  if (step.ops.contains(op)) return;
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    mlir::Operation* producer = operand.get().getDefiningOp();
    if (roots.IsUpdatedInPlace(operand)) {
      step.target = operand.get();
    } else if (roots.IsLoaded(operand) &&
               !llvm::is_contained(step.group.roots, producer)) {
      step.inputs.insert(operand.get());
    } else {
      Collect(producer, roots, step);
    }
  }
  step.ops.insert(op);
}

// The stored values that `step` reads.
llvm::SmallVector<mlir::Value> ReadsOf(const FusionPlan::Step& step,
                                       const Roots& roots) {
  llvm::SmallVector<mlir::Value> reads;
  for (mlir::Value input : step.inputs) reads.push_back(roots.BaseOf(input));
  if (step.target) reads.push_back(roots.BaseOf(step.target));
  return reads;
}

}  // namespace

FusionPlan::FusionPlan(mlir::Block& block, const FusionOptions& options)
    : roots(block, options) {
  std::vector<Group> groups = FormGroups(block, roots, options);
  groups.push_back({.roots = {block.getTerminator()}});
  steps.reserve(groups.size());

  // A root that only its own group reads is never stored.
  llvm::DenseSet<mlir::Value> needed;
  for (Group& group : groups) {
    Step& step = steps.emplace_back(std::move(group));
    if (IsExternal(step)) {
      mlir::Operation* op = step.group.roots.front();
      for (mlir::OpOperand& operand : op->getOpOperands()) {
        step.inputs.insert(StoredFormOf(operand));
      }
      llvm::append_range(step.results, op->getResults());
    } else {
      for (mlir::Operation* op : step.group.roots) Collect(op, roots, step);
    }
    needed.insert_range(ReadsOf(step, roots));
  }
  for (Step& step : steps) {
    for (mlir::Operation* op : step.ops) {
      if (needed.contains(op->getResult(0)) &&
          llvm::is_contained(step.group.roots, op)) {
        step.results.push_back(op->getResult(0));
      }
    }
  }
}

double FusionPlan::PeakBytes() const {
  // Walking backward, a value comes alive at its last reader.
  llvm::DenseSet<mlir::Value> alive;
  double bytes = 0, peak = 0;
  for (const Step& step : llvm::reverse(steps)) {
    if (step.results.empty() && !IsExternal(step)) continue;
    for (mlir::Value read : ReadsOf(step, roots)) {
      if (read.getDefiningOp() && alive.insert(read).second) {
        bytes += static_cast<double>(BytesOf(read));
      }
    }
    peak = std::max(peak, bytes);
    for (mlir::Value result : step.results) {
      if (alive.erase(result)) bytes -= static_cast<double>(BytesOf(result));
    }
  }
  return peak;
}

FusionPlan PlanFusions(mlir::Block& block, const FusionOptions& options) {
  FusionPlan wanted(block, options);
  const double peak = wanted.PeakBytes();
  if (peak <= kSpareBytes) return wanted;

  FusionOptions careful = options;
  careful.short_lives = true;
  careful.optimize = false;
  FusionPlan unfused(block, careful);
  const double bound = kMostGrowth * unfused.PeakBytes() + kSpareBytes;
  if (peak <= bound) return wanted;
  if (!options.optimize) return unfused;

  careful.optimize = true;
  FusionPlan short_lived(block, careful);
  return std::move(short_lived.PeakBytes() <= bound ? short_lived : unfused);
}

}  // namespace tarry
