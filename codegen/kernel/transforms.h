// Rewrites of whole kernels.

#ifndef TARRY_CODEGEN_KERNEL_TRANSFORMS_H_
#define TARRY_CODEGEN_KERNEL_TRANSFORMS_H_

#include <cstdint>
#include <optional>

#include "codegen/kernel/kernel.h"

namespace tarry {

// Drops what no store needs, joins loops that every index walks as one, and
// numbers the rest by first use, so that equal work gives equal kernels.
void Canonicalize(Kernel& kernel);

// Makes one loop of all the inner loops but `spared`, dividing where an index
// tells them apart. It can then be dealt out and cut up at any point.
void JoinInnerLoops(Kernel& kernel, int spared);

// Makes arguments of all sizes, strides and constants, but for the zeros and
// ones in indices, which shape the code.
void Generalize(Kernel& kernel);
// The same for the sizes, and for only those numbers in indices that may come
// from a long one. An unrolled kernel has too many others.
void GeneralizeSizes(Kernel& kernel);

// Chunks of an inner loop.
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
  // Even into one chunk, so that a generic kernel also serves larger sizes.
  bool always = false;
};

// A cut of the kernel's reductions, if they allow one and need it to have more
// to run in parallel.
std::optional<Cut> ChooseCut(const Kernel& kernel, const CutOptions& options);

// Makes `kernel` reduce each chunk on its own, into
// `scratch`, which is moved past what that takes. Returns the kernel that joins
// the chunks and does the rest.
Kernel SplitReductions(Kernel& kernel, const Cut& cut, BufferRef& scratch);

// Makes a kernel that was split combine each term straight into its scratch,
// which must start as the identity. Its loops may then nest in any order.
void AccumulateInMemory(Kernel& kernel);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_TRANSFORMS_H_
