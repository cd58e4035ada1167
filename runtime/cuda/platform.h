// NVIDIA GPUs, through a driver and libraries that are opened at run time.

#ifndef TARRY_RUNTIME_CUDA_PLATFORM_H_
#define TARRY_RUNTIME_CUDA_PLATFORM_H_

#include <string>

#include "absl/status/statusor.h"
#include "runtime/client.h"
#include "runtime/device.h"

namespace tarry::runtime::cuda {

// `library_dir`, unless empty, is the only place where libraries are sought.

// At least 1, or an error that says why there is none. Creates no context.
absl::StatusOr<int> CountDevices(const std::string& library_dir);

// The same for processes that see the very same GPUs.
absl::StatusOr<std::string> IdentifyDevices(const std::string& library_dir);

// All but the number and memory of GPUs of a `capability` such as 90.
proto::Target TargetFor(int capability, int cores, bool has_matmuls,
                        bool has_convolutions);

absl::StatusOr<Platform> OpenPlatform(const ClientOptions& options);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_PLATFORM_H_
