// Chooses the code for a matmul on the CPU.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_MATMUL_H_
#define TARRY_RUNTIME_CPU_LIBRARY_MATMUL_H_

#include "absl/status/statusor.h"
#include "runtime/cpu/library/onednn.h"
#include "runtime/device/contractions.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

absl::StatusOr<Thunk> PlanMatmul(OneDnn& onednn, const Matmul& call);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_MATMUL_H_
