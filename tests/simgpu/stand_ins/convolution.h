// The arithmetic behind the cuDNN stand-in.

#ifndef TARRY_TESTS_SIMGPU_STAND_INS_CONVOLUTION_H_
#define TARRY_TESTS_SIMGPU_STAND_INS_CONVOLUTION_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "tests/simgpu/tensor.h"

namespace tarry::simgpu {

struct Window {
  std::vector<int64_t> padding;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  int64_t groups = 1;
};

// A cross-correlation, or its gradient for the input or the filter.
struct Convolution {
  enum Role : uint8_t { kInput, kFilter, kOutput };

  // By role, with dimensions in cuDNN's order: channels come second.
  std::array<Tensor, 3> tensors;
  Window window;
  Role result = kOutput;
  bool uses_tf32 = false;
  // A gradient is then summed in f32, in another order each time.
  bool has_atomics = false;

  // Sets the tensors from the two that are read and the one that is written,
  // and infers the groups from their channels.
  void Bind(const Tensor& first, const Tensor& second, const Tensor& written);
  bool SizesAgree() const;
  absl::Status Run(int device, double alpha, double beta) const;
};

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_STAND_INS_CONVOLUTION_H_
