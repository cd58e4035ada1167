#include "runtime/device/allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kHugePage = 2 << 20;
// More than any machine has, and small enough that no sum overflows.
constexpr int64_t kAbsurdBytes = int64_t{1} << 56;
// The cache may grow to twice the highest peak, and this much more.
constexpr int64_t kCacheAllowance = 16 << 20;

class HostMemorySource final : public MemorySource {
 public:
  std::byte* Allocate(int64_t bytes) override {
    const bool huge = bytes >= kHugePage;
    void* block = nullptr;
    if (posix_memalign(&block, huge ? kHugePage : kAlignment, bytes) != 0) {
      return nullptr;
    }
    if (huge) madvise(block, bytes, MADV_HUGEPAGE);
    return static_cast<std::byte*>(block);
  }

  void Free(std::byte* block) override { std::free(block); }
};

int64_t LeastSize(int64_t bytes) {
  return RoundUp(std::clamp(bytes, kAlignment, kAbsurdBytes), kAlignment);
}

// Eight size classes per power of two, so that at most an eighth is wasted.
int64_t SizeClass(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 8);
  return RoundUp(bytes, std::max(step, kAlignment));
}

}  // namespace

std::unique_ptr<MemorySource> HostMemory() {
  return std::make_unique<HostMemorySource>();
}

Allocator::~Allocator() { Trim(0); }

absl::StatusOr<Buffer> Allocator::Allocate(int64_t bytes, Lifetime lifetime) {
  absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckLimit(bytes));
  const int64_t least = LeastSize(bytes);
  int64_t size = least;
  std::byte* block = TakeCached(size, lifetime, nullptr);
  if (block == nullptr) {
    size = SizeClass(least);
    block = TakeFresh(size);
  }
  // An arena that fills the device may have no room to be rounded up.
  if (block == nullptr && least < size) {
    size = least;
    block = TakeFresh(size);
  }
  if (block == nullptr) return OutOfMemory(bytes, "and no more can be had");
  return Lend(block, bytes, size);
}

Buffer Allocator::Reuse(int64_t bytes) {
  absl::MutexLock lock(mutex_);
  return LendCached(bytes, Lifetime::kLasting, nullptr);
}

Buffer Allocator::Reclaim(const std::byte* wanted, int64_t bytes,
                          Lifetime lifetime) {
  absl::MutexLock lock(mutex_);
  return wanted != nullptr ? LendCached(bytes, lifetime, wanted) : nullptr;
}

Buffer Allocator::LendCached(int64_t bytes, Lifetime lifetime,
                             const std::byte* wanted) {
  if (!CheckLimit(bytes).ok()) return nullptr;
  int64_t size = LeastSize(bytes);
  std::byte* block = TakeCached(size, lifetime, wanted);
  return block != nullptr ? Lend(block, bytes, size) : nullptr;
}

Buffer Allocator::Lend(std::byte* block, int64_t bytes, int64_t size) {
  Charge(bytes);
  return Buffer(block, [self = shared_from_this(), bytes, size](std::byte* p) {
    self->Release(p, bytes, size);
  });
}

absl::StatusOr<Buffer> Allocator::Adopt(Buffer buffer, int64_t bytes) {
  absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckLimit(bytes));
  Charge(bytes);
  std::byte* block = buffer.get();
  return Buffer(block, [self = shared_from_this(), bytes,
                        buffer = std::move(buffer)](std::byte*) {
    absl::MutexLock lock(self->mutex_);
    self->used_ -= bytes;
  });
}

absl::StatusOr<std::shared_ptr<void>> Allocator::Reserve(int64_t bytes,
                                                         int64_t capacity) {
  absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckLimit(bytes));
  if (bytes > capacity - used_ - reserved_) {
    return OutOfMemory(bytes, absl::StrCat("and the device has ", capacity));
  }
  reserved_ += bytes;
  return std::shared_ptr<void>(this, [self = shared_from_this(), bytes](void*) {
    absl::MutexLock lock(self->mutex_);
    self->reserved_ -= bytes;
  });
}

void Allocator::EmptyCache() {
  absl::MutexLock lock(mutex_);
  Trim(0);
}

void Allocator::SetLimit(int64_t bytes) {
  absl::MutexLock lock(mutex_);
  limit_ = bytes;
}

void Allocator::SetCacheLimit(int64_t bytes) {
  absl::MutexLock lock(mutex_);
  cache_limit_ = bytes;
}

int64_t Allocator::limit_bytes() const {
  absl::MutexLock lock(mutex_);
  return limit_;
}

int64_t Allocator::used_bytes() const {
  absl::MutexLock lock(mutex_);
  return used_ + reserved_;
}

int64_t Allocator::held_bytes() const {
  absl::MutexLock lock(mutex_);
  return held_;
}

int64_t Allocator::peak_bytes() const {
  absl::MutexLock lock(mutex_);
  return peak_;
}

int64_t Allocator::frees() const {
  absl::MutexLock lock(mutex_);
  return frees_;
}

void Allocator::ResetPeak() {
  absl::MutexLock lock(mutex_);
  peak_ = used_;
}

absl::Status Allocator::CheckLimit(int64_t bytes) const {
  if (bytes <= limit_ - used_ - reserved_) return absl::OkStatus();
  return OutOfMemory(
      bytes, absl::StrCat("and the limit (TARRY_MEMORY_LIMIT) is ", limit_));
}

absl::Status Allocator::OutOfMemory(int64_t bytes,
                                    const std::string& reason) const {
  return absl::ResourceExhaustedError(absl::StrFormat(
      "out of memory on %s: %d bytes are needed, %d are in use, %s", name_,
      bytes, used_ + reserved_, reason));
}

void Allocator::Charge(int64_t bytes) {
  used_ += bytes;
  peak_ = std::max(peak_, used_);
  highest_peak_ = std::max(highest_peak_, used_);
}

void Allocator::Release(std::byte* block, int64_t bytes, int64_t size) {
  absl::MutexLock lock(mutex_);
  used_ -= bytes;
  cached_ += size;
  cache_[size].push_back({.data = block, .time = ++clock_});
  if (cached_ > cache_limit_) Trim(held_ - cached_ + cache_limit_);
}

// Takes `wanted`, or else the most recently cached of the smallest that fit.
std::byte* Allocator::TakeCached(int64_t& size, Lifetime lifetime,
                                 const std::byte* wanted) {
  for (auto it = cache_.lower_bound(size); it != cache_.end(); ++it) {
    auto& [class_size, blocks] = *it;
    if (class_size > SizeClass(size) && lifetime == Lifetime::kLasting) break;
    const auto found = std::find_if(blocks.rbegin(), blocks.rend(),
                                    [&](const CachedBlock& block) {
                                      return !wanted || block.data == wanted;
                                    });
    if (found == blocks.rend()) continue;
    size = class_size;
    cached_ -= size;
    std::byte* block = found->data;
    blocks.erase(std::prev(found.base()));
    return block;
  }
  return nullptr;
}

std::byte* Allocator::TakeFresh(int64_t size) {
  const int64_t budget =
      2 * std::max(highest_peak_, used_ + size) + kCacheAllowance;
  Trim(std::min(budget, limit_ - reserved_) - size);
  std::byte* block = source_->Allocate(size);
  if (block == nullptr) {
    Trim(0);
    block = source_->Allocate(size);
  }
  if (block != nullptr) held_ += size;
  return block;
}

void Allocator::Trim(int64_t bytes) {
  if (held_ <= bytes) return;
  std::erase_if(cache_, [](const auto& entry) { return entry.second.empty(); });
  while (held_ > bytes && !cache_.empty()) {
    const auto oldest = std::ranges::min_element(
        cache_, {}, [](const auto& entry) { return entry.second[0].time; });
    auto& [size, blocks] = *oldest;
    source_->Free(blocks.front().data);
    ++frees_;
    blocks.pop_front();
    held_ -= size;
    cached_ -= size;
    if (blocks.empty()) cache_.erase(oldest);
  }
}

}  // namespace tarry::runtime
