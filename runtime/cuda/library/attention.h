// Attention by cuDNN, where it is timed as faster than the generated kernels.

#ifndef TARRY_RUNTIME_CUDA_LIBRARY_ATTENTION_H_
#define TARRY_RUNTIME_CUDA_LIBRARY_ATTENTION_H_

#include "absl/status/statusor.h"
#include "runtime/cuda/library/libraries.h"

namespace tarry::runtime::cuda {

// For a call of passes/contractions/library_attention.h. It gives `generated`
// unless the call is tuned, and cuDNN takes it and wins.
absl::StatusOr<Thunk> ChooseAttention(const proto::Step& call, Thunk generated,
                                      Libraries& libraries);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_LIBRARY_ATTENTION_H_
