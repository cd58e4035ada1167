// Keeps a row in registers, so that a kernel which passes over it several
// times, as a norm or a softmax does, reads it from memory once.
//
// A team of threads covers the row in a few turns, which are unrolled. Each
// thread first computes its part of the resident values, and the passes then
// use those. Since a thread has the same columns in every row, it can also sum
// them over the rows that it visits, as a norm's gradient needs for its weight.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_ROWS_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_ROWS_H_

#include "codegen/backends/cuda/emitter.h"
#include "codegen/kernel/ir/kernel.h"

namespace tarry {

// The values along the only inner loop that are worth keeping. None if the
// kernel reads no memory twice.
llvm::SmallVector<ExprId> ResidentValues(const Kernel& kernel);

// Sets `turns` and `resident` if the row fits in registers, widening the team
// as needed. A kernel with column sums always gets its `turns`.
void PlanResidentRow(const Kernel& kernel, CudaSchedule& schedule);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_ROWS_H_
