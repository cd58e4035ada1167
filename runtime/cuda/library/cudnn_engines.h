// Chooses the engine that runs a cuDNN graph.

#ifndef TARRY_RUNTIME_CUDA_LIBRARY_CUDNN_ENGINES_H_
#define TARRY_RUNTIME_CUDA_LIBRARY_CUDNN_ENGINES_H_

#include <string>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver/tuner.h"
#include "runtime/cuda/library/cudnn.h"
#include "runtime/cuda/library/cudnn_builder.h"

namespace tarry::runtime::cuda {

// cuDNN's heuristics suggest engines, their numerical notes rule some out, and
// the tuner chooses among the rest under `key`. Tensor cores round an f32 to
// TF32, which `allow_tensor_cores` can forbid.
absl::StatusOr<Thunk> ChooseEngine(Cudnn& cudnn, const CudnnGraph& graph,
                                   const std::string& key,
                                   const Tuner::LibraryCall& call,
                                   bool allow_tensor_cores);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_LIBRARY_CUDNN_ENGINES_H_
