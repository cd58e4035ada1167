#include "frontend/torch/device/profiled_memory.h"

#include <c10/core/Allocator.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "frontend/torch/device/storage.h"

namespace tarry::pytorch {
namespace {

struct Allocation {
  void* address;
  size_t bytes;
};

std::mutex mutex;
auto& allocations = *new std::unordered_map<void*, Allocation>;
std::atomic<size_t> total_bytes = 0;  // Of `allocations`.

void Report(void* address, int64_t change) {
  const size_t total = total_bytes += change;
  c10::reportMemoryUsageToProfiler(address, change, total, total, TheDevice());
}

}  // namespace

void ProfileAllocation(void* storage, void* address, size_t bytes) {
  ProfileRelease(storage);
  if (bytes == 0 || !c10::memoryProfilingEnabled()) return;
  const std::scoped_lock lock(mutex);
  allocations[storage] = {address, bytes};
  Report(address, static_cast<int64_t>(bytes));
}

void ProfileRelease(void* storage) {
  if (total_bytes == 0) return;
  const std::scoped_lock lock(mutex);
  if (const auto node = allocations.extract(storage)) {
    Report(node.mapped().address, -static_cast<int64_t>(node.mapped().bytes));
  }
}

}  // namespace tarry::pytorch
