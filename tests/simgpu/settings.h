// The simulator's environment variables.

#ifndef TARRY_TESTS_SIMGPU_SETTINGS_H_
#define TARRY_TESTS_SIMGPU_SETTINGS_H_

#include <cstdint>
#include <cstdlib>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "cuda.h"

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

// 90 for an H100.
inline int64_t Capability() { return IntegerSetting("SIM_GPU_CAPABILITY", 90); }

// 13000 for CUDA 13.0, which the stand-in libraries are built for.
inline int64_t DriverVersion() {
  return IntegerSetting("SIM_GPU_DRIVER_VERSION", CUDA_VERSION);
}

inline bool IsDriverTooOld() { return DriverVersion() < 13000; }
inline bool IsGpuTooOld() { return Capability() < 75; }

// cuBLASLt and cuDNN have no algorithm for a larger batch. The default is the
// most blocks that a grid has along its third dimension.
inline int64_t LargestBatch() {
  return IntegerSetting("SIM_GPU_LARGEST_BATCH", 65535);
}

// Whether cuBLASLt and cuDNN refuse to run the algorithms that they suggest.
inline bool RefusesCalls() {
  return IntegerSetting("SIM_GPU_REFUSE_CALLS", 0) != 0;
}

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_SETTINGS_H_
