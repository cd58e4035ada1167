// Sharing a GPU's memory with other users of its primary context.

#ifndef TARRY_RUNTIME_CUDA_INTEROP_H_
#define TARRY_RUNTIME_CUDA_INTEROP_H_

#include <memory>

#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/driver/switches.h"
#include "runtime/cuda/transfers.h"
#include "runtime/device/interop.h"

namespace tarry::runtime::cuda {

// `transfers` must outlive the result.
std::unique_ptr<Interop> NewInterop(std::shared_ptr<Context> context,
                                    Transfers& transfers, Switches switches);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_INTEROP_H_
