#include "tests/simgpu/ptx/traffic.h"

#include <algorithm>
#include <utility>

namespace tarry::simgpu {

void Traffic::Count(std::span<uint64_t> addresses, uint64_t width) {
  constexpr uint64_t kSectorBytes = 32;
  std::ranges::sort(addresses);
  // A warp that shares one value could not ask for less.
  if (addresses.empty() || addresses.front() == addresses.back()) return;
  const int64_t distinct =
      std::ranges::unique(addresses).begin() - addresses.begin();
  std::vector<uint64_t> touched;
  for (const uint64_t address : addresses.first(distinct)) {
    if (touched.empty() || touched.back() != address / kSectorBytes) {
      touched.push_back(address / kSectorBytes);
    }
  }
  bytes += distinct * static_cast<int64_t>(width);
  if (width == 16) {
    wide_bytes += distinct * 16;
    const bool completes = std::ssize(touched) == distinct &&
                           touched == std::exchange(last_wide_sectors, touched);
    if (completes) return last_wide_sectors.clear();
  }
  sectors += std::ssize(touched);
}

}  // namespace tarry::simgpu
