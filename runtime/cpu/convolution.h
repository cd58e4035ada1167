// Convolutions on the CPU, by oneDNN.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_H_

#include "absl/status/statusor.h"
#include "runtime/cpu/onednn.h"
#include "runtime/device.h"
#include "runtime/executable.pb.h"

namespace tarry::runtime::cpu {

absl::StatusOr<Routine> PrepareConvolution(OneDnn& onednn,
                                           const proto::Convolution& call);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_H_
