// Pairwise kernels: map-reduce kernels that combine every row of some small
// operands with every row of others, as a product with a kernel matrix does.

#ifndef TARRY_CODEGEN_KERNEL_IR_PAIRS_H_
#define TARRY_CODEGEN_KERNEL_IR_PAIRS_H_

#include <optional>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

// Two long loops such that no load depends on both.
struct Pairs {
  int row = kNoLoop;  // Kept. Lanes or threads run along it.
  int column = kNoLoop;
};

// If `kernel` reduces over pairs, unrolls its short loops. A row's features and
// totals then stay in registers, and a product's columns share each element.
std::optional<Pairs> PrepareReduction(Kernel& kernel);

// Likewise for a kernel that stores every pair. `row` is its last loop.
std::optional<Pairs> PrepareMap(Kernel& kernel);

// The expressions that load memory and vary by column but not by row.
llvm::SmallVector<ExprId> ColumnInputs(const Kernel& kernel, Pairs pairs);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_IR_PAIRS_H_
