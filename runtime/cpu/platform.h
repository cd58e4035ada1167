// The host's cores, as one device or several.

#ifndef TARRY_RUNTIME_CPU_PLATFORM_H_
#define TARRY_RUNTIME_CPU_PLATFORM_H_

#include "runtime/device/platform.h"

namespace tarry::runtime::cpu {

const Platform& GetPlatform();

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_PLATFORM_H_
