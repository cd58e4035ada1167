// A convolution as one of oneDNN's primitives.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_PRIMITIVE_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_PRIMITIVE_H_

#include <array>

#include "absl/status/statusor.h"
#include "runtime/cpu/library/onednn.h"
#include "runtime/device/contractions.h"

namespace tarry::runtime::cpu {

// The arguments of `OneDnn::Instantiate`.
struct ConvolutionPrimitive {
  static absl::StatusOr<ConvolutionPrimitive> Plan(const OneDnn& onednn,
                                                   const Convolution& call);

  PrimitiveDescriptor descriptor;
  std::array<OneDnn::Argument, 3> arguments;  // The input, filter and output.
  // Whether it has an optimised kernel for a channels-last input and output.
  bool is_fast = false;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_PRIMITIVE_H_
