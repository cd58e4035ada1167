// A caching allocator over any kind of memory.

#ifndef TARRY_RUNTIME_DEVICE_ALLOCATOR_H_
#define TARRY_RUNTIME_DEVICE_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace tarry::runtime {

// A buffer may outlive its device, and may be dropped on any thread.
using Buffer = std::shared_ptr<std::byte>;

class MemorySource {
 public:
  virtual ~MemorySource() = default;
  // Null when there is no more.
  virtual std::byte* Allocate(int64_t bytes) = 0;
  virtual void Free(std::byte* block) = 0;
};

// Pageable memory, aligned to 64 bytes.
std::unique_ptr<MemorySource> HostMemory();

// By default, dropping a buffer only caches it: the source is called from
// `Allocate`, `EmptyCache` and the destructor alone. The limit and the peak
// count the bytes asked for, so neither depends on the state of the cache.
class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  enum class Lifetime : uint8_t {
    kLasting,
    kBrief,  // May borrow a cached block of any greater size.
  };

  Allocator(std::string name, std::unique_ptr<MemorySource> source)
      : name_(std::move(name)), source_(std::move(source)) {}
  ~Allocator();

  // Not null, even for no bytes.
  absl::StatusOr<Buffer> Allocate(int64_t bytes,
                                  Lifetime lifetime = Lifetime::kLasting);
  // A cached block, or null.
  Buffer Reuse(int64_t bytes);
  // The block at address `wanted`, if it is cached and fits. Otherwise null.
  Buffer Reclaim(const std::byte* wanted, int64_t bytes,
                 Lifetime lifetime = Lifetime::kLasting);
  // Counts another allocator's buffer as ours too, while the result lives.
  absl::StatusOr<Buffer> Adopt(Buffer buffer, int64_t bytes);

  // Counts `bytes` that are yet to arrive against the limit while the result
  // lives, but not towards the peak. Together with all that is in use, they
  // must also fit in `capacity`.
  absl::StatusOr<std::shared_ptr<void>> Reserve(int64_t bytes,
                                                int64_t capacity);

  // Gives the cached blocks back to the source.
  void EmptyCache();

  void SetLimit(int64_t bytes);
  // Lets a dropped buffer be freed at once, on whatever thread drops it.
  void SetCacheLimit(int64_t bytes);
  int64_t limit_bytes() const;
  int64_t used_bytes() const;  // Reservations included.
  // Taken from the source, whether in use or cached.
  int64_t held_bytes() const;
  int64_t peak_bytes() const;
  void ResetPeak();
  // How many blocks have gone back to the source.
  int64_t frees() const;

 private:
  struct CachedBlock {
    std::byte* data;
    uint64_t time;
  };

  absl::Status CheckLimit(int64_t bytes) const;
  absl::Status OutOfMemory(int64_t bytes, const std::string& reason) const;
  void Charge(int64_t bytes);
  Buffer LendCached(int64_t bytes, Lifetime lifetime, const std::byte* wanted);
  Buffer Lend(std::byte* block, int64_t bytes, int64_t size);
  void Release(std::byte* block, int64_t bytes, int64_t size);
  std::byte* TakeCached(int64_t& size, Lifetime lifetime,
                        const std::byte* wanted);
  std::byte* TakeFresh(int64_t size);
  // Frees the least recently used blocks until at most `bytes` are held.
  void Trim(int64_t bytes);

  const std::string name_;
  const std::unique_ptr<MemorySource> source_;
  mutable absl::Mutex mutex_;
  std::map<int64_t, std::deque<CachedBlock>> cache_;  // By size; oldest first.
  uint64_t clock_ = 0;
  int64_t limit_ = std::numeric_limits<int64_t>::max();
  int64_t cache_limit_ = std::numeric_limits<int64_t>::max();
  int64_t cached_ = 0;
  int64_t used_ = 0;
  int64_t reserved_ = 0;
  int64_t peak_ = 0;
  int64_t highest_peak_ = 0;
  int64_t frees_ = 0;
  int64_t held_ = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_ALLOCATOR_H_
