// The code of attention's three kernels, which attention_block.h describes.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_EMITTER_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_EMITTER_H_

#include <string>

#include "codegen/backends/cuda/attention_block.h"

namespace tarry {

void EmitAttention(mlir::ImplicitLocOpBuilder& builder, const std::string& name,
                   const AttentionKernel& kernel);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_EMITTER_H_
