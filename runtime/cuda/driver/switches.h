// The fast paths on a GPU, each of which can be turned off to isolate a fault.

#ifndef TARRY_RUNTIME_CUDA_DRIVER_SWITCHES_H_
#define TARRY_RUNTIME_CUDA_DRIVER_SWITCHES_H_

#include "absl/status/statusor.h"

namespace tarry::runtime::cuda {

// docs/gpu.md says what each does.
struct Switches {
  bool graphs = true;
  bool uploads = true;  // On a stream of their own.
  bool overlap = true;  // Of all-reduces with other work.
  bool tuning = true;
  bool bias = true;
  bool epilogues = true;
  bool padding = true;
  bool rows = true;  // That stay in registers.
  bool attention = true;
  bool cudnn_attention = true;
  bool cudnn_graphs = true;
  bool solvers = true;
  bool fft = true;
  bool sorting = true;  // And long scans, by built-in kernels.
  bool atomics = true;  // On vectors.
  bool early_launch = true;
  bool lending = true;  // Of buffers to PyTorch's CUDA kernels.
  bool pinning = true;
};

// Turns off the switches that TARRY_CUDA_DISABLE lists, between commas.
absl::StatusOr<Switches> ReadSwitches();

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_DRIVER_SWITCHES_H_
