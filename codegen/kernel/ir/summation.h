// Keeps a float sum accurate at any length.
//
// An accumulator that takes n terms in a row loses up to n/4 units in the last
// place. So a long sum is walked in tiles of a few additions, and after each
// tile the subtotal is carried into the total by Kahan's method:
//
//   for each tile:
//     for each term in the tile: subtotal += term
//     sum = total + subtotal
//     subtotal -= sum - total    // What `sum` lost starts the next subtotal.
//     total = sum

#ifndef TARRY_CODEGEN_KERNEL_IR_SUMMATION_H_
#define TARRY_CODEGEN_KERNEL_IR_SUMMATION_H_

#include <cstdint>
#include <string>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

// An inner loop that is walked `size` points at a time; by default none.
struct Tiling {
  int loop = kNoLoop;
  int64_t size = 0;

  std::string ToString() const;
};

constexpr bool IsFloatSum(Combiner combiner, proto::DType type) {
  return combiner == Combiner::kAdd && IsFloat(type);
}

struct SumOptions {
  // One addition to an accumulator covers `points_per_step` points of `lane`.
  int lane;
  int64_t points_per_step;
  // The additions in a tile; the same as in PyTorch's CPU sums.
  int64_t steps_per_tile = 16;
  // Makes the choice the same for all sizes, so that they share a kernel.
  bool generic = false;
};

// The tiles of the kernel's sums, or none if the sums are short.
Tiling ChooseSumTiling(const Kernel& kernel, const SumOptions& options);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_IR_SUMMATION_H_
