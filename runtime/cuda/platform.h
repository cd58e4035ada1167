// NVIDIA GPUs, through a driver and libraries that are opened at run time.

#ifndef TARRY_RUNTIME_CUDA_PLATFORM_H_
#define TARRY_RUNTIME_CUDA_PLATFORM_H_

#include "runtime/device/platform.h"

namespace tarry::runtime::cuda {

const Platform& GetPlatform();

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_PLATFORM_H_
