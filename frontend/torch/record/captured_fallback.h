// Fallbacks within a captured graph.

#ifndef TARRY_FRONTEND_TORCH_RECORD_CAPTURED_FALLBACK_H_
#define TARRY_FRONTEND_TORCH_RECORD_CAPTURED_FALLBACK_H_

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>

#include "frontend/torch/device/captured_graph.h"

namespace tarry::pytorch {

// As `FallBack`, but the op takes effect at each replay of `graph`. It also
// runs now, since only its kernel knows the shapes of its results. What that
// run writes to the arguments is undone.
void CaptureFallback(CapturedGraph& graph, const c10::OperatorHandle& op,
                     torch::jit::Stack& stack, const std::string& reason,
                     bool looks_invalid);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_CAPTURED_FALLBACK_H_
