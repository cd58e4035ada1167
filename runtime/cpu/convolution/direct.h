// Convolutions in f32 as implicit matmuls. The left operand has a row for each
// point of a stencil, with the channels under each of its taps. It is gathered
// a block at a time, and never leaves the cache.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_DIRECT_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_DIRECT_H_

#include "runtime/device/contractions.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

// Computes the output or the input of a convolution that is not depthwise. The
// thunk's pointers are those of the routine `kPackedConvolution`.
Thunk PrepareDirect(ThreadPool& pool, const Convolution& call,
                    const EpilogueOperands& epilogue);

// The thunk's pointers are the input, the output and the filter.
Thunk PrepareDirectFilterGradient(ThreadPool& pool, const Convolution& call);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_DIRECT_H_
