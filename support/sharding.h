// How devices are arranged, and which part of a tensor each of them holds.
//
// On 2 hosts of 2 devices, a tensor [8, 6] may be sharded in these ways:
//
//   sharding                     device 0    device 1    device 2    device 3
//   replicated                   [:, :]      [:, :]      [:, :]      [:, :]
//   host: dim 0, device: dim 0   [0:2, :]    [2:4, :]    [4:6, :]    [6:8, :]
//   device: dim 1                [:, 0:3]    [:, 3:6]    [:, 0:3]    [:, 3:6]
//   host: dim 0, device: dim 1   [0:4, 0:3]  [0:4, 3:6]  [4:8, 0:3]  [4:8, 3:6]

#ifndef TARRY_SUPPORT_SHARDING_H_
#define TARRY_SUPPORT_SHARDING_H_

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tarry {

struct Range {
  int64_t begin = 0;
  int64_t size = 0;
  bool operator==(const Range&) const = default;
};

// Part number `index` of `count` parts of `size`. The first parts take one unit
// more where the units do not divide evenly; the last ones may be empty.
constexpr Range ShardRange(int64_t size, int64_t unit, int64_t index,
                           int64_t count) {
  const int64_t each = size / unit / count;
  const int64_t extra = size / unit % count;
  return {.begin = unit * (index * each + std::min(index, extra)),
          .size = unit * (each + (index < extra ? 1 : 0))};
}

// The axes of a device mesh, the outermost first. A host is one process.
enum MeshAxis : uint8_t { kHostAxis, kDeviceAxis };
inline constexpr std::array kMeshAxes = {kHostAxis, kDeviceAxis};
inline constexpr std::array<std::string_view, 2> kMeshAxisNames = {"host",
                                                                   "device"};

using AxisSet = std::bitset<kMeshAxes.size()>;
inline constexpr AxisSet kAllAxes = ~0U;

// Devices are numbered in row-major order, so those of a host are neighbours.
struct DeviceMesh {
  std::array<int64_t, kMeshAxes.size()> sizes = {1, 1};

  int64_t size() const { return sizes[kHostAxis] * sizes[kDeviceAxis]; }

  int64_t Coordinate(int64_t device, MeshAxis axis) const {
    return axis == kHostAxis ? device / sizes[kDeviceAxis]
                             : device % sizes[kDeviceAxis];
  }

  // The devices that differ from `device` only along `axes`, in order. They are
  // the members of its collectives over those axes.
  std::vector<int64_t> Group(int64_t device, AxisSet axes) const {
    std::vector<int64_t> members;
    for (int64_t other = 0; other < size(); ++other) {
      const auto matches = [&](MeshAxis axis) {
        return axes[axis] ||
               Coordinate(other, axis) == Coordinate(device, axis);
      };
      if (std::ranges::all_of(kMeshAxes, matches)) members.push_back(other);
    }
    return members;
  }
};

// How the devices along one axis divide a tensor.
struct Split {
  static constexpr int64_t kNone = -1;

  int64_t dim = kNone;
  // Ranges begin at multiples of `unit`, which divides the dimension. A batch
  // of 8 flattened with 128 positions keeps its boundaries with a unit of 128.
  int64_t unit = 1;

  explicit operator bool() const { return dim != kNone; }
  bool operator==(const Split&) const = default;
};

// A split for each axis of the mesh. Where two axes split one dimension, the
// inner axis divides the range that the outer one leaves.
struct Sharding {
  std::array<Split, kMeshAxes.size()> splits;

  // Splits one dimension over `axes`. An axis of one device is left out, so
  // that shardings with the same meaning are equal.
  static Sharding Along(const DeviceMesh& mesh, Split split,
                        AxisSet axes = kAllAxes) {
    Sharding sharding;
    for (const MeshAxis axis : kMeshAxes) {
      if (split && axes[axis] && mesh.sizes[axis] > 1)
        sharding.splits[axis] = split;
    }
    return sharding;
  }

  bool replicated() const { return !innermost(); }
  Split innermost() const {
    return splits[splits[kDeviceAxis] ? kDeviceAxis : kHostAxis];
  }

  // The part of dimension `dim`, which has `size`, that `device` holds.
  Range RangeOf(int64_t dim, int64_t size, const DeviceMesh& mesh,
                int64_t device) const {
    Range range = {0, size};
    for (const MeshAxis axis : kMeshAxes) {
      if (splits[axis].dim != dim) continue;
      const Range part =
          ShardRange(range.size, splits[axis].unit,
                     mesh.Coordinate(device, axis), mesh.sizes[axis]);
      range = {range.begin + part.begin, part.size};
    }
    return range;
  }

  bool operator==(const Sharding&) const = default;
};

}  // namespace tarry

#endif  // TARRY_SUPPORT_SHARDING_H_
