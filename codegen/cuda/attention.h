// Attention on tensor cores, for sm_80 and later.

#ifndef TARRY_CODEGEN_CUDA_ATTENTION_H_
#define TARRY_CODEGEN_CUDA_ATTENTION_H_

#include <span>

#include "absl/functional/function_ref.h"
#include "codegen/kernel/fusion_code.h"
#include "ir/dialect.h"
#include "runtime/executable.pb.h"

namespace tarry {

// `addresses` are those of the op's inputs and then its results. Lengths and
// strides are arguments, so new ones compile nothing.
proto::Launch LaunchAttention(FusedAttentionOp op,
                              std::span<const proto::Address> addresses,
                              absl::FunctionRef<int(KernelSource)> add_kernel);

}  // namespace tarry

#endif  // TARRY_CODEGEN_CUDA_ATTENTION_H_
