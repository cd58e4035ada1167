// NVIDIA's math functions, embedded so that no CUDA toolkit is needed.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_LIBDEVICE_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_LIBDEVICE_H_

#include <string_view>

namespace tarry {

// As LLVM bitcode.
std::string_view Libdevice();

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_LIBDEVICE_H_
