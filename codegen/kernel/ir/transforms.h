// Rewrites of whole kernels.

#ifndef TARRY_CODEGEN_KERNEL_IR_TRANSFORMS_H_
#define TARRY_CODEGEN_KERNEL_IR_TRANSFORMS_H_

#include <cstdint>
#include <optional>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

// Removes dead expressions, orders the rest, and finds their `free` loops.
void Prune(Kernel& kernel);

// Removes dead expressions, collapses loops that are contiguous in every index,
// and renumbers by first use, so that equal work gives equal kernels.
void Canonicalize(Kernel& kernel);

// Collapses all inner loops but `spared` into one, adding divisions to indices
// as needed. That loop can then be distributed and split at any point.
void JoinInnerLoops(Kernel& kernel, int spared);

// Turns all sizes, strides and constants into arguments, except the zeros and
// ones in indices, which determine the code's structure.
void Generalize(Kernel& kernel);
// Like `Generalize`, but only for extents and the large numbers in indices. An
// unrolled kernel has too many other numbers.
void GeneralizeSizes(Kernel& kernel);

struct Cut {
  int loop;
  int64_t chunk_size;
};

struct CutOptions {
  // One addition to an accumulator covers `points_per_step` points of `lane`.
  int lane;
  int64_t points_per_step;
  int64_t wanted_chunks;  // To fill the device.
  int64_t least_steps;    // That make a chunk worth having.
  // Cut even into one chunk, so that a generic kernel also serves larger sizes.
  bool always = false;
};

// How to split the kernel's reductions into chunks, if that is possible and
// needed for parallelism.
std::optional<Cut> ChooseCut(const Kernel& kernel, const CutOptions& options);

// Makes `kernel` reduce each chunk separately into `scratch`, and advances
// `scratch`. Returns a second kernel, which combines the chunks and runs the
// epilogue.
Kernel SplitReductions(Kernel& kernel, const Cut& cut, BufferRef& scratch);

// Makes each of `blocks` write its own part of the column sums into `scratch`,
// and advances `scratch`. They are counted by a new, last loop. Returns a
// second kernel, which adds up the parts. `kernel` must have one inner loop.
Kernel SplitColumnSums(Kernel& kernel, int64_t blocks, BufferRef& scratch);

// Makes a kernel that was split combine each term straight into its scratch,
// which must start as the identity. Its loops may then nest in any order.
void AccumulateInMemory(Kernel& kernel);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_IR_TRANSFORMS_H_
