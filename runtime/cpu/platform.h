// The host's cores, as one device or several.

#ifndef TARRY_RUNTIME_CPU_PLATFORM_H_
#define TARRY_RUNTIME_CPU_PLATFORM_H_

#include <string>

#include "absl/status/statusor.h"
#include "runtime/client.h"
#include "runtime/device.h"

namespace tarry::runtime::cpu {

// The same for processes that may run on the very same cores.
std::string IdentifyCores();

absl::StatusOr<Platform> OpenPlatform(const ClientOptions& options);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_PLATFORM_H_
