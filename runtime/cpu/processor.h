// What kind of processor this host has, or a file is compiled for.
//
// An architecture is a level, "x86-64" or "x86-64-v2" to "x86-64-v4", and any
// extensions, as in "x86-64-v4+avx512bf16". Code uses no other instruction.

#ifndef TARRY_RUNTIME_CPU_PROCESSOR_H_
#define TARRY_RUNTIME_CPU_PROCESSOR_H_

#include <optional>
#include <string>
#include <string_view>

#include "runtime/format/executable.h"

namespace tarry::runtime::cpu {

std::string HostArchitecture();

// Identifies everything that oneDNN and the kernel compiler select code by: the
// model, its instructions and caches, and any limit on oneDNN's instructions.
std::string IdentifyProcessor();

// These implement `Platform::HardwareNamed`, `ListHardware` and `Covers`.
std::optional<proto::Hardware> ProcessorNamed(std::string_view name);
std::string ListProcessors();
bool ArchitectureCovers(const std::string& present, const std::string& needed);

// Lists oneDNN as the library for f32, and for each half type for which the
// processor has optimised code in the forward and the backward pass. Matmuls
// take bf16 on every processor.
void AddOneDnn(proto::Hardware& hardware, bool bf16, bool f16);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_PROCESSOR_H_
