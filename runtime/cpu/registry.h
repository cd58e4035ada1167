// The CPU's library routines. A routine reaches its device's threads through
// `OneDnn::pool`.

#ifndef TARRY_RUNTIME_CPU_REGISTRY_H_
#define TARRY_RUNTIME_CPU_REGISTRY_H_

#include <span>

#include "runtime/cpu/library/onednn.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

std::span<const Routine<OneDnn>> Routines();

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_REGISTRY_H_
