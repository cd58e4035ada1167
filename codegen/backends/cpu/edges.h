// Rewrites that keep a kernel's vectors whole and cheap where it tests or
// clamps positions, as padding, pooling and writes to slices do. They need the
// sizes to be in the code.

#ifndef TARRY_CODEGEN_BACKENDS_CPU_EDGES_H_
#define TARRY_CODEGEN_BACKENDS_CPU_EDGES_H_

#include <cstdint>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

// Turns a gather at a clamped position in a row into a masked load:
//
//   before   x[max(i - 1, 0)]
//   after    i >= 1 ? x[i - 1] : x[0]
void UnclampLoads(Kernel& kernel);

// Joins the two last loops, if the last is shorter than `lanes` and only tests
// of the other keep them apart:
//
//   before   for k < 9, for part < 2:   k < 5 ? x[2 * k + part] : 0
//   after    for i < 18:                i < 10 ? x[i] : 0
void JoinTestedLoops(Kernel& kernel, int64_t lanes);

// Compares positions, and converts them to floats, in 32 bits if they fit.
// That halves the vectors, and AVX2 cannot convert wider integers.
void NarrowPositions(Kernel& kernel);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CPU_EDGES_H_
