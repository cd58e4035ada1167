// The backend for NVIDIA GPUs.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_BACKEND_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_BACKEND_H_

#include <memory>

#include "codegen/backends/backend.h"

namespace tarry {

std::unique_ptr<Backend> CreateCudaBackend(const proto::Target& target);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_BACKEND_H_
