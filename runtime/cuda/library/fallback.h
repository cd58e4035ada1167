// A way back for a thunk that a library may refuse to run.

#ifndef TARRY_RUNTIME_CUDA_LIBRARY_FALLBACK_H_
#define TARRY_RUNTIME_CUDA_LIBRARY_FALLBACK_H_

#include <functional>

#include "absl/status/status.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cuda {

// A library may accept a plan, and refuse it when it first runs. Then `backup`
// runs in its place from there on, and `on_refusal` is called if it is set.
Thunk OrElse(Thunk by_library, Thunk backup,
             std::function<void(const absl::Status&)> on_refusal = nullptr);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_LIBRARY_FALLBACK_H_
