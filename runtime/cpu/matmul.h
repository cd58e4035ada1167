// Matmuls on the CPU, by oneDNN.

#ifndef TARRY_RUNTIME_CPU_MATMUL_H_
#define TARRY_RUNTIME_CPU_MATMUL_H_

#include "absl/status/statusor.h"
#include "runtime/cpu/onednn.h"
#include "runtime/device.h"
#include "runtime/executable.pb.h"

namespace tarry::runtime::cpu {

absl::StatusOr<Routine> PrepareMatmul(OneDnn& onednn,
                                      const proto::Matmul& call);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_MATMUL_H_
