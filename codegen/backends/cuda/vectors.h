// How many neighbouring elements a GPU thread can move at once.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_VECTORS_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_VECTORS_H_

#include <cstdint>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

inline constexpr int64_t kVectorBytes = 16;

// The vector width along `loop`, up to 16 bytes and ignoring the extent, for
// the loads among `exprs` and for `stores`. It is 1 unless every access that
// varies along the loop is contiguous, since scalar accesses then coalesce
// better. A load's condition is the same throughout a vector.
int64_t ChooseWidth(const Kernel& kernel, int loop,
                    llvm::ArrayRef<ExprId> exprs, llvm::ArrayRef<Store> stores);

// The greatest divisor of `width` that divides the kAffine `index` wherever the
// loops `along` start a vector.
int64_t AlignmentOf(const Kernel& kernel, ExprId index, LoopSet along,
                    int64_t width);

// Whether every vector of `width` along `loop` starts at a multiple of `width`.
bool AreVectorsAligned(const Kernel& kernel, int loop, int64_t width);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_VECTORS_H_
