// Chooses the fusion roots: the values that are worth storing. The rest are
// recomputed inside every kernel that reads them.

#ifndef TARRY_PASSES_FUSION_ROOTS_H_
#define TARRY_PASSES_FUSION_ROOTS_H_

#include <cstdint>

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "passes/analysis/options.h"

namespace tarry {

enum class Role : uint8_t {
  kInlined,     // Only ever computed by its readers.
  kView,        // Also needed in memory, where it is its operand.
  kLoop,        // Stored by a loop over its elements.
  kReduction,   // Stored by a loop over its input's elements.
  kStandalone,  // Stored by kernels that no other root can share.
  kExternal,    // A library call, a collective or the return.
};

struct FusionOptions : PassOptions {
  // Fuses nothing that would keep large temporaries alive for longer.
  bool short_lives = false;
  // Stores a partial sum, if its terms would otherwise hold much of the budget.
  bool over_budget = false;
};

class Roots {
 public:
  Roots(mlir::Block& block, const FusionOptions& options);

  Role RoleOf(mlir::Operation* op) const { return roles_.lookup(op); }

  // Whether a kernel loads `operand` rather than computing it. Data movement is
  // free to repeat, so kernels inline it even if it is also stored, unless it
  // was stored so that its input could be freed.
  bool IsLoaded(mlir::OpOperand& operand) const;

  // Whether the op that owns `operand` writes its result into that memory.
  bool IsUpdatedInPlace(mlir::OpOperand& operand) const;

  // The value whose memory a stored `value` occupies.
  mlir::Value BaseOf(mlir::Value value) const;

 private:
  void RequireStored(mlir::Value value);
  void MarkRequired(mlir::Operation* op, bool optimize);

  llvm::DenseMap<mlir::Operation*, Role> roles_;
  llvm::DenseSet<mlir::Operation*> copies_;  // Data movement that is loaded.
};

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_ROOTS_H_
