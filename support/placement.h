// Where the elements of a tensor lie on a mesh of devices.

#ifndef TARRY_SUPPORT_PLACEMENT_H_
#define TARRY_SUPPORT_PLACEMENT_H_

#include <algorithm>
#include <cstdint>

namespace tarry {

// Every device holds either the whole tensor or one range of one dimension.
struct Placement {
  static constexpr int64_t kWhole = -1;

  int64_t dim = kWhole;
  // Ranges begin at multiples of `unit`, which divides the dimension. A batch
  // of 8 flattened with 128 positions keeps its boundaries with a unit of 128.
  int64_t unit = 1;

  bool whole() const { return dim == kWhole; }
  bool operator==(const Placement&) const = default;
};

struct Range {
  int64_t begin = 0;
  int64_t size = 0;
};

// The part of a dimension of `size` that `device` holds. The first devices take
// one unit more where the units do not divide; the last ones may hold nothing.
constexpr Range ShardRange(int64_t size, int64_t unit, int64_t device,
                           int64_t device_count) {
  const int64_t each = size / unit / device_count;
  const int64_t extra = size / unit % device_count;
  return {.begin = unit * (device * each + std::min(device, extra)),
          .size = unit * (each + (device < extra ? 1 : 0))};
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_PLACEMENT_H_
