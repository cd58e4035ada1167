#include "runtime/cpu/library/registry.h"

#include "support/routines.h"

namespace tarry::runtime::cpu {

// A line names a routine, and the function that prepares a call of it. Each
// function is defined in a file of its own.
#define TARRY_ROUTINES(X)                           \
  X(kMatmul, PrepareMatmul)                         \
  X(kConvolution, PrepareConvolution)               \
  X(kConvolutionInputGradient, PrepareConvolution)  \
  X(kConvolutionFilterGradient, PrepareConvolution) \
  X(kAttention, PrepareAttention)                   \
  X(kAttentionGradients, PrepareAttention)

#define TARRY_DECLARE(name, function) \
  absl::StatusOr<Thunk> function(const proto::Step& call, OneDnn&);
TARRY_ROUTINES(TARRY_DECLARE)

std::span<const Routine<OneDnn>> Routines() {
#define TARRY_ENTRY(name, function) {name, function},
  static constexpr Routine<OneDnn> kRegistry[] = {TARRY_ROUTINES(TARRY_ENTRY)};
  return kRegistry;
}

}  // namespace tarry::runtime::cpu
