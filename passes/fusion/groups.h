// Decides which stored values share a kernel.

#ifndef TARRY_PASSES_FUSION_GROUPS_H_
#define TARRY_PASSES_FUSION_GROUPS_H_

#include <vector>

#include "ir/dialect.h"
#include "passes/fusion/roots.h"

namespace tarry {

// One external op, or the roots of one kernel.
struct Group {
  llvm::SmallVector<mlir::Operation*, 1> roots;
  // One of the roots that is a reduction, or null. Its input is the domain.
  ReduceOp reduction;
  // If `reduction` reduces rows: the roots that sum their columns.
  llvm::SmallVector<mlir::Operation*, 0> column_sums;
};

// Merges roots where that saves memory traffic, the largest saving first. The
// groups come in a topological order.
std::vector<Group> FormGroups(mlir::Block& block, const Roots& roots,
                              const FusionOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_GROUPS_H_
