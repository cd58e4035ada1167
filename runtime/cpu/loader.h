// Links a relocatable x86-64 ELF object into this process.

#ifndef TARRY_RUNTIME_CPU_LOADER_H_
#define TARRY_RUNTIME_CPU_LOADER_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace tarry::runtime::cpu {

// The address of the function `name`, which keeps the code mapped. The object
// may hold code and constants, and may call libm and libc.
absl::StatusOr<std::shared_ptr<void>> LoadFunction(std::string_view object,
                                                   std::string_view name);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LOADER_H_
