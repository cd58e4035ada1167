// What kind of processor this host has.

#ifndef TARRY_RUNTIME_CPU_PROCESSOR_H_
#define TARRY_RUNTIME_CPU_PROCESSOR_H_

#include <string>

namespace tarry::runtime::cpu {

// Its architecture, as runtime/model/target.h names them.
std::string HostArchitecture();

// Covers all that oneDNN and the kernels' compiler choose their code by: the
// model, its instructions and caches, and any limit on oneDNN's instructions.
std::string IdentifyProcessor();

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_PROCESSOR_H_
