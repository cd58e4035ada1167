// Two small kernels for what NCCL cannot do alone. Each thread does one
// element.

#ifndef TARRY_RUNTIME_CUDA_HELPER_KERNELS_H_
#define TARRY_RUNTIME_CUDA_HELPER_KERNELS_H_

#include "runtime/executable.pb.h"

namespace tarry::runtime::cuda {

// Takes (from, to, count, arrays): combines two or more arrays that lie back to
// back. For signed integers, and for the floats' minimum and maximum.
proto::Kernel CombineKernel(proto::DType dtype,
                            proto::AllReduce::Combiner combiner);

// Takes (from, to, count, row, pitch): spreads dense rows `pitch` elements
// apart.
proto::Kernel SpreadKernel(proto::DType dtype);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_HELPER_KERNELS_H_
