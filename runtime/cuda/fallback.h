// Runs a matmul or a convolution even if its library refuses it.
//
// A call that is refused whole is tried in pieces of its batch. If those are
// refused too, it runs on a built-in kernel, and the user is told once.

#ifndef TARRY_RUNTIME_CUDA_FALLBACK_H_
#define TARRY_RUNTIME_CUDA_FALLBACK_H_

#include "absl/status/statusor.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/libraries.h"
#include "runtime/device.h"

namespace tarry::runtime::cuda {

// `Call` is proto::Matmul or proto::Convolution.
template <typename Call>
absl::StatusOr<Routine> PrepareWithFallback(Planner<Call>& library,
                                            const Call& call, Context& context);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_FALLBACK_H_
