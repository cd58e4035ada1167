// Matmuls in f32, by oneDNN's sgemm. It is about as fast as the primitive, and
// generates no code for each new size.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_SGEMM_H_
#define TARRY_RUNTIME_CPU_LIBRARY_SGEMM_H_

#include "absl/status/status.h"
#include "runtime/cpu/library/floats.h"
#include "runtime/cpu/library/onednn.h"
#include "runtime/device/contractions.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

// result = keep * result + scale * (lhs x rhs). `result` is row-major.
absl::Status Sgemm(const Floats& lhs, const Floats& rhs, const Floats& result,
                   float scale = 1, float keep = 0,
                   OneDnn::threadpool_iface& pool = OneThread());

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_SGEMM_H_
