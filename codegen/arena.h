// Packs blocks with known lifetimes into one stretch of memory.

#ifndef TARRY_CODEGEN_ARENA_H_
#define TARRY_CODEGEN_ARENA_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/executable.pb.h"

namespace tarry {

struct ArenaBlock {
  int64_t bytes = 0;
  // It is live at both of these times, which count from 0, and between them.
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

inline int64_t ArenaAlignment(const proto::Target& target) {
  return target.kind() == proto::Target::CUDA ? 256 : 64;
}

// Blocks that are live at the same time do not overlap. Fails only if the sizes
// overflow.
absl::StatusOr<ArenaLayout> PackArena(std::span<const ArenaBlock> blocks,
                                      int64_t alignment);

}  // namespace tarry

#endif  // TARRY_CODEGEN_ARENA_H_
