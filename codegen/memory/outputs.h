// Finds room for temporaries in results that are not written until later.

#ifndef TARRY_CODEGEN_MEMORY_OUTPUTS_H_
#define TARRY_CODEGEN_MEMORY_OUTPUTS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "passes/analysis/liveness.h"

namespace tarry {

struct OutputSlot {
  size_t output = 0;
  int64_t offset = 0;
};

// An execution allocates all its results up front, so gradients would lie idle
// through the whole forward pass. Places each of `temporaries`, where that
// lowers their peak memory, in one of `outputs` that is first written after the
// temporary dies.
std::vector<std::optional<OutputSlot>> PlaceInOutputs(
    std::span<const LiveRange> temporaries, std::span<const LiveRange> outputs,
    int64_t alignment);

}  // namespace tarry

#endif  // TARRY_CODEGEN_MEMORY_OUTPUTS_H_
