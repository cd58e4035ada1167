// A convolution as one matmul between its filter and its input's patches.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_UNFOLDED_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_UNFOLDED_H_

#include "absl/status/statusor.h"
#include "runtime/cpu/library/onednn.h"
#include "runtime/device/contractions.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cpu {

// oneDNN reorders the filter, and then reads all of it for each image. Where
// the images are small, as at the end of a deep network, that takes longer than
// the arithmetic; a matmul reads the filter once, where it lies.
bool ShouldUnfold(const Convolution& call);

absl::StatusOr<Thunk> PrepareUnfolded(OneDnn& onednn, const Convolution& call);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_UNFOLDED_H_
