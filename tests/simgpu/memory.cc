#include "tests/simgpu/memory.h"

#include <cstdlib>
#include <cstring>
#include <iterator>
#include <map>
#include <mutex>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_format.h"
#include "support/math.h"
#include "support/status.h"
#include "tests/simgpu/settings.h"

namespace tarry::simgpu {
namespace {

// Linux maps nothing here unless it is asked to.
constexpr uint64_t kFirstAddress = 0x1000'0000'0000;
constexpr uint64_t kLastAddress = 0x5000'0000'0000;
constexpr int64_t kGap = 1 << 20;
// All that the driver promises.
constexpr int64_t kAlignment = 256;
constexpr int64_t kDefaultCapacity = int64_t{8} << 30;

struct AddressSpace {
  std::mutex mutex;
  std::map<uint64_t, Region> regions;
  std::map<int, uint64_t> used;
  uint64_t next = kFirstAddress;

  void Release(const Region& region) {
    used[region.owner] -= region.size;
    std::free(region.data);
  }
};

AddressSpace& Space() {
  static absl::NoDestructor<AddressSpace> space;
  return *space;
}

}  // namespace

uint64_t DeviceCapacity() {
  return IntegerSetting("SIM_GPU_MEMORY", kDefaultCapacity);
}

uint64_t UsedBytes(int owner) {
  AddressSpace& space = Space();
  std::lock_guard lock(space.mutex);
  return space.used[owner];
}

std::optional<uint64_t> Allocate(int owner, uint64_t bytes) {
  const uint64_t capacity = owner == kHost ? kLastAddress : DeviceCapacity();
  AddressSpace& space = Space();
  std::lock_guard lock(space.mutex);
  if (bytes > capacity || space.used[owner] > capacity - bytes) return {};
  const int64_t padded = RoundUp(static_cast<int64_t>(bytes), kAlignment);
  // Zeros that nothing touches take no memory.
  const bool is_zeroed = owner != kHost && SampledBlocks();
  auto* data = static_cast<std::byte*>(
      is_zeroed ? std::calloc(padded, 1)
                : std::aligned_alloc(kAlignment, padded));
  if (!data) return {};
  if (!is_zeroed) std::memset(data, kPoison, bytes);
  const uint64_t begin =
      owner == kHost ? reinterpret_cast<uint64_t>(data) : space.next;
  if (owner != kHost) space.next += padded + kGap;
  space.used[owner] += bytes;
  space.regions[begin] = {begin, bytes, data, owner};
  return begin;
}

bool Free(uint64_t address) {
  AddressSpace& space = Space();
  std::lock_guard lock(space.mutex);
  auto entry = space.regions.extract(address);
  if (entry) space.Release(entry.mapped());
  return !entry.empty();
}

void FreeAll(int owner) {
  AddressSpace& space = Space();
  std::lock_guard lock(space.mutex);
  std::erase_if(space.regions, [&](const auto& entry) {
    if (entry.second.owner == owner) space.Release(entry.second);
    return entry.second.owner == owner;
  });
}

absl::StatusOr<Region> FindRegion(uint64_t address, uint64_t bytes) {
  AddressSpace& space = Space();
  std::lock_guard lock(space.mutex);
  const auto after = space.regions.upper_bound(address);
  if (after != space.regions.begin()) {
    const Region& region = std::prev(after)->second;
    if (region.Contains(address, bytes)) return region;
    if (const uint64_t offset = address - region.begin;
        offset < region.size + kGap / 2) {
      return absl::OutOfRangeError(absl::StrFormat(
          "out of bounds: %d bytes at offset %d of an allocation of %d", bytes,
          offset, region.size));
    }
  }
  if (after != space.regions.end() && after->first - address < kGap / 2) {
    return absl::OutOfRangeError(
        absl::StrFormat("out of bounds: %d bytes before an allocation of %d",
                        after->first - address, after->second.size));
  }
  return absl::OutOfRangeError(absl::StrFormat(
      "%#x is %s", address,
      IsDeviceAddress(address) ? "freed, or was never allocated"
                               : "neither device memory nor pinned"));
}

absl::StatusOr<Region> FindRegion(int device, uint64_t address,
                                  uint64_t bytes) {
  ASSIGN_OR_RETURN(const Region region, FindRegion(address, bytes));
  if (region.owner == device || region.owner == kHost) return region;
  return absl::OutOfRangeError(
      absl::StrFormat("%#x belongs to device %d", address, region.owner));
}

absl::StatusOr<std::byte*> Resolve(int device, const void* pointer,
                                   uint64_t bytes) {
  const auto address = reinterpret_cast<uint64_t>(pointer);
  ASSIGN_OR_RETURN(const Region region, FindRegion(device, address, bytes));
  return region.At(address);
}

bool IsDeviceAddress(uint64_t address) {
  return address >= kFirstAddress && address < kLastAddress;
}

}  // namespace tarry::simgpu
