#include "runtime/cpu/registry.h"

#include "support/routines.h"

namespace tarry::runtime::cpu {

// A line names a family of routines, and the function that prepares a call of
// one. No header declares these functions.
#define TARRY_ROUTINES(X)             \
  X(kMatmul, PrepareMatmul)           \
  X(kConvolution, PrepareConvolution) \
  X(kAttention, PrepareAttention)     \
  X("sort", PrepareSort)              \
  X("scan", PrepareScan)              \
  X("linalg", PrepareLinalg)          \
  X("fft", PrepareFft)

#define TARRY_DECLARE(name, function) \
  absl::StatusOr<Thunk> function(const proto::Step& call, OneDnn&);
TARRY_ROUTINES(TARRY_DECLARE)

std::span<const Routine<OneDnn>> Routines() {
#define TARRY_ENTRY(name, function) {name, function},
  static constexpr Routine<OneDnn> kRegistry[] = {TARRY_ROUTINES(TARRY_ENTRY)};
  return kRegistry;
}

}  // namespace tarry::runtime::cpu
