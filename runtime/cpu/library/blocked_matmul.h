// Matmuls in f32 and bf16, as blocks of the result that the threads share.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_BLOCKED_MATMUL_H_
#define TARRY_RUNTIME_CPU_LIBRARY_BLOCKED_MATMUL_H_

#include "runtime/device/contractions.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

// It computes in f32, and generates no code for a new size. The bits do not
// depend on the number of threads. Only an f32 result may have an epilogue.
Thunk PrepareBlocked(ThreadPool& pool, const Matmul& call);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_BLOCKED_MATMUL_H_
