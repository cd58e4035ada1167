// The CPU that code is generated for.

#ifndef TARRY_CODEGEN_BACKENDS_CPU_PROCESSOR_H_
#define TARRY_CODEGEN_BACKENDS_CPU_PROCESSOR_H_

#include <cstdint>
#include <string>

namespace tarry {

struct Processor {
  std::string name;
  std::string features;
  uint64_t id;    // A hash of the features.
  int64_t lanes;  // Of 32 bits, in a vector register.

  // `architecture` is that of a `proto::Target`. The result is never destroyed.
  static const Processor& Named(const std::string& architecture);
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CPU_PROCESSOR_H_
