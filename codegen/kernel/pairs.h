// Map-reduce over pairs: kernels that combine every row of some small operands
// with every row of others, as a product with a kernel matrix does.

#ifndef TARRY_CODEGEN_KERNEL_PAIRS_H_
#define TARRY_CODEGEN_KERNEL_PAIRS_H_

#include <optional>

#include "codegen/kernel/kernel.h"

namespace tarry {

// Two long loops, on both of which no load depends.
struct Pairs {
  int row = kNoLoop;  // Kept. Lanes or threads run along it.
  int column = kNoLoop;
};

// If `kernel` reduces over pairs, unrolls its short loops. A row's features and
// totals then stay in registers, and a product's columns share each element.
std::optional<Pairs> PrepareReduction(Kernel& kernel);

// The same for a kernel that stores every pair. Its row is its last loop.
std::optional<Pairs> PrepareMap(Kernel& kernel);

// The values from memory that the columns bring to every row alike.
llvm::SmallVector<NodeId> ColumnInputs(const Kernel& kernel, Pairs pairs);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_PAIRS_H_
