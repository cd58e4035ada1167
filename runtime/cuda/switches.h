// The fast paths on a GPU, each of which can be turned off to isolate a fault.

#ifndef TARRY_RUNTIME_CUDA_SWITCHES_H_
#define TARRY_RUNTIME_CUDA_SWITCHES_H_

#include "absl/status/statusor.h"

namespace tarry::runtime::cuda {

struct Switches {
  // Turns off those that TARRY_CUDA_DISABLE lists, between commas.
  static absl::StatusOr<Switches> FromEnvironment();

  bool graphs = true;
  bool uploads = true;  // On a stream of their own.
  bool overlap = true;  // Of all-reduces with other work.
  bool tuning = true;
  bool bias = true;
  bool attention = true;
  bool atomics = true;  // On vectors.
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_SWITCHES_H_
