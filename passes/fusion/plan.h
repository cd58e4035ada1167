// Decides what each kernel computes, reads and stores, within a bound on
// memory.

#ifndef TARRY_PASSES_FUSION_PLAN_H_
#define TARRY_PASSES_FUSION_PLAN_H_

#include <vector>

#include "ir/dialect.h"
#include "llvm/ADT/SetVector.h"
#include "passes/fusion/fusion.h"
#include "passes/fusion/groups.h"
#include "passes/fusion/roots.h"

namespace tarry {

struct FusionPlan {
  // One kernel, or one external op.
  struct Step {
    Group group;
    llvm::SmallSetVector<mlir::Operation*, 8> ops;  // Operands before users.
    llvm::SmallSetVector<mlir::Value, 8> inputs;
    // What is updated in place. It gets an argument of its own, since the
    // kernel may read the old value as well.
    mlir::Value target;
    llvm::SmallVector<mlir::Value> results;  // Those that are stored.
  };

  FusionPlan(mlir::Block& block, const FusionOptions& options);

  bool IsExternal(const Step& step) const {
    return roots.RoleOf(step.group.roots.front()) == Role::kExternal;
  }

  // The most bytes that the steps' results take at once.
  double PeakBytes() const;

  Roots roots;
  std::vector<Step> steps;  // In a topological order, with the return last.
};

// Fusion moves work towards its readers, which can keep a temporary of each
// round of a loop alive to the end. So this takes the first of three plans
// whose peak is not much above that of the last: the one that `options` ask
// for, the same with short lives, and one that fuses nothing.
FusionPlan PlanFusions(mlir::Block& block, const FusionOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_PLAN_H_
