// Decides what each kernel computes, reads and stores, within a bound on
// memory.

#ifndef TARRY_PASSES_FUSION_PLAN_H_
#define TARRY_PASSES_FUSION_PLAN_H_

#include <vector>

#include "ir/dialect.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"
#include "passes/fusion/groups.h"
#include "passes/fusion/roots.h"

namespace tarry {

struct FusionPlan {
  // One kernel, or one external op.
  struct Unit {
    Group group;
    llvm::SmallSetVector<mlir::Operation*, 8> ops;  // Operands before users.
    llvm::SmallSetVector<mlir::Value, 8> inputs;
    // The value that is updated in place. It gets its own block argument, since
    // the kernel may also read the old value.
    mlir::Value target;
    llvm::SmallVector<mlir::Value> results;  // Those that are stored.
  };

  FusionPlan(mlir::Block& block, const FusionOptions& options);

  bool IsExternal(const Unit& unit) const {
    return roots.RoleOf(unit.group.roots.front()) == Role::kExternal;
  }

  // The most bytes that the units' results take at once, other than `donated`.
  double PeakBytes(const llvm::DenseSet<mlir::Value>& donated = {}) const;

  Roots roots;
  std::vector<Unit> units;  // In a topological order, with the return last.
};

// Fusion moves work towards its readers, which can keep one temporary per loop
// iteration live to the end. So this returns the first of three plans whose
// peak memory is not much above the third's: the plan that `options` ask for,
// the same with `short_lives`, and one that fuses nothing. The first has
// `over_budget` if it would be.
FusionPlan PlanFusions(mlir::Block& block, const PassOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_PLAN_H_
