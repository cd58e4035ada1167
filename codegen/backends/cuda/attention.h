// The attention routines on tensor cores, for sm_80 and later.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_H_

#include "codegen/kernel/emit/request.h"
#include "passes/analysis/options.h"
#include "runtime/format/executable.pb.h"

namespace tarry {

// The types, sizes and strides that the attention kernels accept.
AttentionModel AttentionKernelModel();

// Lengths and strides are arguments of the kernel, so new ones compile nothing,
// except that lengths up to 16, and up to 64, have kernels with smaller blocks.
proto::Launch LaunchAttention(const proto::Step& call, AddKernel add_kernel);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_H_
