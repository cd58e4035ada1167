// Convolutions in f32 that read a packed filter.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_PACKED_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_PACKED_H_

#include "absl/status/statusor.h"
#include "runtime/device/contractions.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

// The routines of support/packed_convolution.h.
absl::StatusOr<Thunk> PreparePackFilter(const proto::Step& call,
                                        ThreadPool& pool);
absl::StatusOr<Thunk> PreparePackedConvolution(const proto::Step& call,
                                               ThreadPool& pool);

// Computes the output or the input, with the filter packed into the workspace.
// The thunk's pointers are in the call's order.
Thunk PreparePackingEachTime(ThreadPool& pool, const Convolution& call,
                             bool winograd);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_PACKED_H_
