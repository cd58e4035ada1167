// One GPU.

#ifndef TARRY_RUNTIME_CUDA_DEVICE_H_
#define TARRY_RUNTIME_CUDA_DEVICE_H_

#include <memory>
#include <string>

#include "runtime/cuda/collectives/nccl.h"
#include "runtime/cuda/driver/switches.h"
#include "runtime/cuda/library/libraries.h"

namespace tarry::runtime::cuda {

// `index` is within this process. `collectives` is null for a lone device.
std::unique_ptr<Device> NewDevice(const std::string& name, int index,
                                  Libraries libraries,
                                  std::shared_ptr<Collectives> collectives,
                                  Switches switches, int64_t memory_bytes);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_DEVICE_H_
