// How many neighbouring elements a GPU thread can move at once.

#ifndef TARRY_CODEGEN_CUDA_VECTORS_H_
#define TARRY_CODEGEN_CUDA_VECTORS_H_

#include <cstdint>

#include "codegen/kernel/kernel.h"

namespace tarry {

// Up to 16 bytes' worth along `loop`, whatever its extent, for the loads among
// `nodes` and for `stores`. It is 1 unless all that moves along the loop is
// contiguous, since neighbouring threads then coalesce better. A load's
// condition is the same throughout a vector.
int64_t ChooseWidth(const Kernel& kernel, int loop,
                    llvm::ArrayRef<NodeId> nodes, llvm::ArrayRef<Store> stores);

// The greatest divisor of `width` that divides the kAffine `index` wherever the
// loops `along` start a vector.
int64_t AlignmentOf(const Kernel& kernel, NodeId index, LoopSet along,
                    int64_t width);

}  // namespace tarry

#endif  // TARRY_CODEGEN_CUDA_VECTORS_H_
