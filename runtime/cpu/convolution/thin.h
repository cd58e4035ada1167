// The gradient of an input with few channels, as a matmul for each image.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_THIN_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_THIN_H_

#include "runtime/device/contractions.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

// oneDNN takes a window one position at a time, so few channels leave its
// register tiles mostly empty. A matmul takes the whole window at once, which
// pays while an image's patches stay in the cache.
bool IsThin(const Convolution& call, int threads);

Thunk PrepareThin(ThreadPool& pool, const Convolution& call);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_THIN_H_
