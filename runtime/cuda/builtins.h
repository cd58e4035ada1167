// The few kernels that the runtime brings itself, for what NCCL cannot do and
// for calls that cuBLASLt or cuDNN refuses. They cannot be generated when they
// are needed, since a model's file runs without the compiler.

#ifndef TARRY_RUNTIME_CUDA_BUILTINS_H_
#define TARRY_RUNTIME_CUDA_BUILTINS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/cuda/context.h"
#include "runtime/device.h"
#include "runtime/executable.pb.h"
#include "runtime/region.h"

namespace tarry::runtime::cuda {

// None of these routines needs a workspace.

// Arrays of `count` elements that start `pitch` elements apart.
struct Stack {
  proto::DType dtype;
  int64_t count;
  int64_t arrays;
  int64_t pitch;
};

// Takes (stack, result), and combines the arrays in their order. For floats,
// whose NaNs it keeps, and for 16-bit integers.
absl::StatusOr<Routine> BuiltinCombine(Context& context, const Stack& stack,
                                       proto::AllReduce::Combiner combiner);

// Takes (shard, whole), and copies the shard to its region of the whole.
absl::StatusOr<Routine> BuiltinSpread(Context& context, proto::DType dtype,
                                      const Region& region);

// These take any call, and give the same bits on every GPU. They are slow.
absl::StatusOr<Routine> Builtin(Context& context, const proto::Matmul& call);
absl::StatusOr<Routine> Builtin(Context& context,
                                const proto::Convolution& call);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_BUILTINS_H_
