// The backend for x86-64 processors.

#ifndef TARRY_CODEGEN_BACKENDS_CPU_BACKEND_H_
#define TARRY_CODEGEN_BACKENDS_CPU_BACKEND_H_

#include <memory>

#include "codegen/backends/backend.h"

namespace tarry {

std::unique_ptr<Backend> CreateCpuBackend(const proto::Target& target);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CPU_BACKEND_H_
