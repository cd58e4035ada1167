// Running an operator on PyTorch's own kernel: for the hardware that tarry
// runs on and in tarry's memory, or else for the CPU and through the host.

#ifndef TARRY_FRONTEND_TORCH_RECORD_FALLBACK_H_
#define TARRY_FRONTEND_TORCH_RECORD_FALLBACK_H_

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string>

#include "frontend/torch/device/generator.h"

namespace tarry::pytorch {

// Replaces the arguments on top of `stack` with the results. A call that is not
// valid ends here too, and so raises PyTorch's own error. `random` is the
// stream that the call has already taken from its generator, if any. A call
// that `looks_invalid` goes to the CPU's kernel, which checks more than CUDA's.
void FallBack(const c10::OperatorHandle& op, torch::jit::Stack& stack,
              std::optional<RandomStream> random, const std::string& reason,
              bool looks_invalid = false);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_FALLBACK_H_
