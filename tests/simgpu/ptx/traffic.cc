#include "tests/simgpu/ptx/traffic.h"

#include <algorithm>

namespace tarry::simgpu {

void Traffic::Count(std::span<uint64_t> addresses, uint64_t width) {
  constexpr uint64_t kSectorBytes = 32;
  std::ranges::sort(addresses);
  // A warp that shares one value could not ask for less.
  if (addresses.empty() || addresses.front() == addresses.back()) return;
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (i > 0 && addresses[i] == addresses[i - 1]) continue;
    bytes += static_cast<int64_t>(width);
    wide_bytes += width == 16 ? 16 : 0;
    sectors += i == 0 ||
               addresses[i] / kSectorBytes != addresses[i - 1] / kSectorBytes;
  }
}

}  // namespace tarry::simgpu
