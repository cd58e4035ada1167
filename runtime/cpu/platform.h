// The host's cores, as one device or several.

#ifndef TARRY_RUNTIME_CPU_PLATFORM_H_
#define TARRY_RUNTIME_CPU_PLATFORM_H_

#include "absl/status/statusor.h"
#include "runtime/device.h"

namespace tarry::runtime::cpu {

absl::StatusOr<Platform> OpenPlatform(int device_count);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_PLATFORM_H_
