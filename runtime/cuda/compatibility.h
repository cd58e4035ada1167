// Whether a library that has opened can run on this machine. One that cannot
// would only fail at its first call, with a bare code.

#ifndef TARRY_RUNTIME_CUDA_COMPATIBILITY_H_
#define TARRY_RUNTIME_CUDA_COMPATIBILITY_H_

#include <cstdint>

#include "absl/status/status.h"

namespace tarry::runtime::cuda {

// Versions are numbered as CUDA's are: 12040 for 12.4.
struct Hardware {
  int driver_version;
  int capability;  // Of the oldest GPU in use: 90 for sm_90.
};

// For a library that was built with `cuda_version`.
absl::Status CheckCudaVersion(int64_t cuda_version, const Hardware& hardware);

// For a library that has no code for GPUs before Turing.
absl::Status RequireTuring(const Hardware& hardware);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_COMPATIBILITY_H_
