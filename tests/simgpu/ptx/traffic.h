// How well a launch's accesses to global memory suit the hardware.

#ifndef TARRY_TESTS_SIMGPU_PTX_TRAFFIC_H_
#define TARRY_TESTS_SIMGPU_PTX_TRAFFIC_H_

#include <cstdint>
#include <span>
#include <vector>

namespace tarry::simgpu {

// Memory serves each request of a warp in aligned sectors of 32 bytes, so the
// accesses are coalesced if `bytes` is 32 times `sectors`. A thread can only
// move a whole sector as two requests of 16 bytes, which count as one.
struct Traffic {
  // Reorders `addresses`, which are those of one request's lanes.
  void Count(std::span<uint64_t> addresses, uint64_t width);

  int64_t sectors = 0;
  int64_t bytes = 0;       // Lanes that share an address count once.
  int64_t wide_bytes = 0;  // Those that were moved 16 at a time.
  std::vector<uint64_t> last_wide_sectors;
};

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_PTX_TRAFFIC_H_
