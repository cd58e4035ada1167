// The address space that all simulated GPUs share.

#ifndef TARRY_TESTS_SIMGPU_MEMORY_H_
#define TARRY_TESTS_SIMGPU_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"

namespace tarry::simgpu {

// Fills whatever has not been written yet. It is a NaN in every float type.
inline constexpr int kPoison = 0xFF;

// The owner of pinned host memory, which every device can reach.
inline constexpr int kHost = -1;

// Addresses as a GPU sees them, and the host memory that stands behind them.
struct Region {
  uint64_t begin = 0;
  uint64_t size = 0;
  std::byte* data = nullptr;
  int owner = kHost;

  bool Contains(uint64_t address, uint64_t bytes) const {
    return bytes <= size && address - begin <= size - bytes;
  }
  std::byte* At(uint64_t address) const { return data + (address - begin); }
};

// SIM_GPU_MEMORY, in bytes.
uint64_t DeviceCapacity();
uint64_t UsedBytes(int owner);

// Fails once a device is filled to its capacity. A device's addresses are not
// mapped on the host, have gaps between them, and are never used twice.
std::optional<uint64_t> Allocate(int owner, uint64_t bytes);

// False unless `address` starts an allocation.
bool Free(uint64_t address);

void FreeAll(int owner);

// The allocation that holds all of the range, or an OutOfRange error that says
// what lies there instead.
absl::StatusOr<Region> FindRegion(uint64_t address, uint64_t bytes);

// The same, if `device` can reach it.
absl::StatusOr<Region> FindRegion(int device, uint64_t address, uint64_t bytes);

absl::StatusOr<std::byte*> Resolve(int device, const void* pointer,
                                   uint64_t bytes);

// Whether the address is, or ever could be, in some device's memory.
bool IsDeviceAddress(uint64_t address);

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_MEMORY_H_
