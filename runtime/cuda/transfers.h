// Copies between the host and one GPU, which go through pinned memory.

#ifndef TARRY_RUNTIME_CUDA_TRANSFERS_H_
#define TARRY_RUNTIME_CUDA_TRANSFERS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/device/allocator.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime::cuda {

// Methods with the same name as one of `Device` are documented there.
class Transfers {
 public:
  // A copy that has been issued, and the memory that it needs until it ends.
  struct InFlight {
    Buffer staging;
    ShardLayout layout;
    std::byte* host = nullptr;  // Where a read is to be put once it has ended.
    Buffer landing;  // Device buffer that an overlapped write goes to first.
  };

  // With `overlaps`, large uploads run on their own stream.
  Transfers(const std::string& name, std::shared_ptr<Context> context,
            int64_t memory_bytes, bool overlaps);

  absl::Status Start();

  Buffer LendHostMemory(int64_t bytes);
  void Prefetch(const Buffer& lent, int64_t bytes);
  absl::Status Send(const Buffer& host, const ShardLayout& layout,
                    std::byte* shard);
  absl::Status Write(const std::byte* host, const ShardLayout& layout,
                     std::byte* shard);
  // Stages the copy in memory from `pool`, unless that is null.
  absl::Status Read(const std::byte* shard, const ShardLayout& layout,
                    std::byte* host, Allocator* pool);

  // Lets `Prefetch` and `Send` read page-locked memory where it lies.
  static Buffer MarkPinned(Buffer pinned);
  // Once the result is dropped, `buffer` joins the copies that have been
  // issued, and so lasts until the work that used it has ended.
  Buffer KeepUntilUnused(Buffer buffer);
  void EmptyCaches();

  // Makes the device's stream wait for the prefetches on the upload stream.
  absl::Status Join();
  // Returns the copies issued since the last call.
  std::vector<InFlight> TakeIssued();

 private:
  // Buffers of `KeepUntilUnused`, which any thread may have dropped.
  struct Dropped {
    absl::Mutex mutex;
    std::vector<Buffer> buffers;
  };

  // Pins another block for `LendHostMemory`, unless enough of them are idle.
  void PinMore(int64_t bytes);
  // Starts a copy to a landing buffer. Null if no room, or if `bytes` is small.
  absl::StatusOr<Buffer> Land(const std::byte* pinned, int64_t bytes);
  // Copies `pinned`, which `transfer` keeps alive, to `shard`. If `transfer`
  // has a landing buffer, the data is already there.
  absl::Status Deliver(InFlight transfer, const std::byte* pinned,
                       std::byte* shard);

  const std::shared_ptr<Context> context_;
  const Driver& driver_;
  const std::shared_ptr<Allocator> pinned_, landing_;
  const bool overlaps_;
  CUstream upload_stream_ = nullptr;
  bool has_prefetched_ = false;  // Since the last `Join`.
  std::vector<InFlight> issued_;
  const std::shared_ptr<Dropped> dropped_ = std::make_shared<Dropped>();
  int64_t staged_bytes_ = 0;  // Staging bytes held by `issued_`.
  // The largest `LendHostMemory` request that failed since the last `Send`.
  std::atomic<int64_t> lacked_bytes_ = 0;
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_TRANSFERS_H_
