// Large f32 matmuls on processors that have AVX2 but not AVX-512.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_PACKED_MATMUL_H_
#define TARRY_RUNTIME_CPU_LIBRARY_PACKED_MATMUL_H_

#include "runtime/device/contractions.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

// With AVX2, oneDNN mostly reads its operands in place, and loses up to half
// its speed to the strides of a layer's weights and gradients. This matmul
// packs them into panels first.
bool ShouldPack(const Matrix& lhs, const Matrix& rhs, int threads);

// Needs AVX2 and FMA. The bits do not depend on the number of threads.
Thunk PreparePacked(ThreadPool& pool, const Matrix& lhs, const Matrix& rhs,
                    const Matrix& result);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_PACKED_MATMUL_H_
