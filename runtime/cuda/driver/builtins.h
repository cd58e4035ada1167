// The few kernels that the runtime brings itself, for what NCCL cannot do and
// for calls that cuBLASLt or cuDNN refuses. They cannot be generated when they
// are needed, since a model's file runs without the compiler.

#ifndef TARRY_RUNTIME_CUDA_DRIVER_BUILTINS_H_
#define TARRY_RUNTIME_CUDA_DRIVER_BUILTINS_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/device/contractions.h"
#include "runtime/device/thunk.h"
#include "runtime/format/executable.pb.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime::cuda {

// A kernel of this folder's .cu files.
absl::StatusOr<CUfunction> LoadBuiltin(Context& context,
                                       const std::string& name);

// None of these thunks needs a workspace.

// Arrays of `count` elements that start `pitch` elements apart.
struct Stack {
  proto::DType dtype;
  int64_t count;
  int64_t arrays;
  int64_t pitch;
};

// Takes (stack, result), and combines the arrays in their order. It keeps NaNs.
absl::StatusOr<Thunk> BuiltinCombine(Context& context, const Stack& stack,
                                     proto::Collective::Combiner combiner);

// Takes (from, to). Copies a shard out of its tensor if `gathers`, and
// otherwise into it. `layout` has one plane.
absl::StatusOr<Thunk> BuiltinSpread(Context& context, DType dtype,
                                    const ShardLayout& layout, bool gathers);

// Takes (first, addresses), and lists the addresses of `count` arrays that
// start `pitch_bytes` apart, as a library's batched calls need them.
absl::StatusOr<Thunk> BuiltinAddresses(Context& context, int64_t count,
                                       int64_t pitch_bytes);

// Takes (pivots, order). It is the routine "linalg.permutation".
absl::StatusOr<Thunk> BuiltinPermutation(Context& context, int64_t batch,
                                         int64_t swaps, int64_t rows);

// These take any call, and give the same bits on every GPU. They are slow.
absl::StatusOr<Thunk> Builtin(Context& context, const Matmul& call);
absl::StatusOr<Thunk> Builtin(Context& context, const Convolution& call);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_DRIVER_BUILTINS_H_
