// The library routines of a GPU.

#include "runtime/cuda/library/libraries.h"
#include "support/routines.h"

namespace tarry::runtime::cuda {

// A line names a family of routines, and the function that prepares a call of
// one. Each function is defined in a file of its own.
#define TARRY_ROUTINES(X)             \
  X(kMatmul, PrepareMatmul)           \
  X(kConvolution, PrepareConvolution) \
  X(kAttention, PrepareAttention)     \
  X("sort", PrepareSort)              \
  X("scan", PrepareScan)              \
  X("linalg", PrepareLinalg)          \
  X("fft", PrepareFft)

#define TARRY_DECLARE(name, function) \
  absl::StatusOr<Thunk> function(const proto::Step& call, Libraries&);
TARRY_ROUTINES(TARRY_DECLARE)

std::span<const Routine<Libraries>> Routines() {
#define TARRY_ENTRY(name, function) {name, function},
  static constexpr Routine<Libraries> kRegistry[] = {
      TARRY_ROUTINES(TARRY_ENTRY)};
  return kRegistry;
}

}  // namespace tarry::runtime::cuda
