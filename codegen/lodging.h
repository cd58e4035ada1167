// Finds room for temporaries in results that are not written until later.

#ifndef TARRY_CODEGEN_LODGING_H_
#define TARRY_CODEGEN_LODGING_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "codegen/arena.h"

namespace tarry {

struct Lodging {
  size_t host = 0;
  int64_t offset = 0;
};

// An execution allocates all its results before it starts, and gradients would
// lie idle through the whole forward pass. For each of `guests`, this gives a
// place in one of `hosts` that is not live before the guest's last time, if
// that helps to lower the most that the guests hold at once.
std::vector<std::optional<Lodging>> Lodge(std::span<const ArenaBlock> guests,
                                          std::span<const ArenaBlock> hosts,
                                          int64_t alignment);

}  // namespace tarry

#endif  // TARRY_CODEGEN_LODGING_H_
