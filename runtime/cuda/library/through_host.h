// The way back for a routine that the host can compute too.

#ifndef TARRY_RUNTIME_CUDA_LIBRARY_THROUGH_HOST_H_
#define TARRY_RUNTIME_CUDA_LIBRARY_THROUGH_HOST_H_

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cuda {

using HostRoutine = absl::StatusOr<Thunk> (*)(const proto::Step& call,
                                              ThreadPool& pool);

// The thunk downloads the call's tensors, runs `routine` on the device's own
// thread, and uploads the results. It prepares `routine` only when it runs.
Thunk ThroughHost(const proto::Step& call, HostRoutine routine,
                  std::shared_ptr<Context> context);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_LIBRARY_THROUGH_HOST_H_
