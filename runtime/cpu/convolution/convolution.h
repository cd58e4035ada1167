// The CPU's convolution routines, which choose an algorithm for each call.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_CONVOLUTION_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_CONVOLUTION_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/cpu/library/onednn.h"
#include "runtime/device/contractions.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

absl::StatusOr<Thunk> PrepareConvolution(const proto::Step& call,
                                         OneDnn& onednn);

enum class Algorithm : uint8_t {
  kPrimitive,
  kUnfolded,
  kThin,
  kDirect,  // Or depthwise, if the convolution is.
  kWinograd,
};

// `algorithm` must suit `call`. The thunk's pointers are in the call's order.
absl::StatusOr<Thunk> PrepareWith(Algorithm algorithm, const Convolution& call,
                                  OneDnn& onednn);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_CONVOLUTION_H_
