// Packs blocks with known lifetimes into one stretch of memory.

#ifndef TARRY_CODEGEN_MEMORY_ARENA_H_
#define TARRY_CODEGEN_MEMORY_ARENA_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/analysis/liveness.h"

namespace tarry {

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Blocks that are live at the same time do not overlap. Fails only if the sizes
// overflow.
absl::StatusOr<ArenaLayout> PackArena(std::span<const LiveRange> blocks,
                                      int64_t alignment);

}  // namespace tarry

#endif  // TARRY_CODEGEN_MEMORY_ARENA_H_
