// Emits the kernels that keep a row in registers: see rows.h.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_ROW_EMITTER_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_ROW_EMITTER_H_

#include "codegen/backends/cuda/emitter.h"

namespace tarry {

void EmitRowKernel(mlir::ImplicitLocOpBuilder& builder,
                   const KernelRequest& request, const CudaSchedule& schedule);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_ROW_EMITTER_H_
