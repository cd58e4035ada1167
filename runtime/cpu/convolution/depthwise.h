// Depthwise convolutions in f32, with a channel in each lane of a vector.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_DEPTHWISE_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_DEPTHWISE_H_

#include "runtime/device/contractions.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

// Computes the output or the input. The thunk's pointers are those of the
// routine `kPackedConvolution`.
Thunk PrepareDepthwise(ThreadPool& pool, const Convolution& call,
                       const EpilogueOperands& epilogue);

// The thunk's pointers are the input, the output and the filter.
Thunk PrepareDepthwiseFilterGradient(ThreadPool& pool, const Convolution& call);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_DEPTHWISE_H_
