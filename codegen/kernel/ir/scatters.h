// Runs a scatter in parallel with no atomics. The destination is dealt out to
// several parts, and each part applies only the updates that land in its share.
// Every element still gets its updates in order, so the result has the same
// bits as a serial scatter's.
//
//   before   for e:   out[to[e], :] += weight[e] * x[from[e], :]
//   after    for part, in parallel:
//              for e: if owner(to[e]) == part:
//                     out[to[e], :] += weight[e] * x[from[e], :]

#ifndef TARRY_CODEGEN_KERNEL_IR_SCATTERS_H_
#define TARRY_CODEGEN_KERNEL_IR_SCATTERS_H_

#include <cstdint>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

// The kept loops that walk one row of a scatter's destination: the elements
// that lie together, and that one set of indices addresses.
LoopSet RowLoopsOf(const Kernel& scatter);

// Adds a kept loop over `parts`, and the `guard` that says whether the part
// owns an update. Rows that start in the same run of 2^`run_bits` elements have
// the same owner. Returns the new loop.
int PartitionScatter(Kernel& scatter, int64_t parts, int run_bits);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_IR_SCATTERS_H_
