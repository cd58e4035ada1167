// The part of a device's memory that plans leave unused.

#ifndef TARRY_RUNTIME_CLIENT_MARGIN_H_
#define TARRY_RUNTIME_CLIENT_MARGIN_H_

#include <cstdint>

namespace tarry::runtime {

// One share is for the libraries' workspace. TARRY_MEMORY_LIMIT counts only the
// bytes asked for, but a physical limit needs a second share: for the
// allocator's rounding of sizes, and for what the driver takes later.
constexpr int64_t MarginOf(int64_t limit_bytes, bool is_physical) {
  constexpr int64_t kShare = 32;
  return limit_bytes / kShare * (is_physical ? 2 : 1);
}

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_MARGIN_H_
