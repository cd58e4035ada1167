// The simulator's environment variables.

#ifndef TARRY_TESTS_SIMGPU_SETTINGS_H_
#define TARRY_TESTS_SIMGPU_SETTINGS_H_

#include <cstdint>
#include <cstdlib>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"

namespace tarry::simgpu {

inline std::string TextSetting(const char* name) {
  const char* text = std::getenv(name);
  return text ? text : "";
}

inline int64_t IntegerSetting(const char* name, int64_t value) {
  const std::string text = TextSetting(name);
  QCHECK(text.empty() || (absl::SimpleAtoi(text, &value) && value >= 0))
      << name << " must be a whole number, not '" << text << "'";
  return value;
}

// Unless 0, a kernel runs only so many of its blocks, libraries and large
// copies do nothing, and fresh memory holds zeros: enough to compile a large
// program and to see how it accesses memory, though its numbers mean nothing.
inline int64_t SampledBlocks() { return IntegerSetting("SIM_GPU_SAMPLE", 0); }

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_SETTINGS_H_
