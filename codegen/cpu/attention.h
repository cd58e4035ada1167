// Attention as a step of the CPU's runtime.

#ifndef TARRY_CODEGEN_CPU_ATTENTION_H_
#define TARRY_CODEGEN_CPU_ATTENTION_H_

#include "ir/dialect.h"
#include "runtime/executable.pb.h"

namespace tarry {

// `addresses` are those of the inputs, and then of the results.
proto::Attention CallAttention(FusedAttentionOp op,
                               llvm::ArrayRef<proto::Address> addresses);

}  // namespace tarry

#endif  // TARRY_CODEGEN_CPU_ATTENTION_H_
