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
#include "runtime/allocator.h"
#include "runtime/cuda/context.h"
#include "runtime/region.h"

namespace tarry::runtime::cuda {

// The methods that `Device` has too are as it describes them.
class Transfers {
 public:
  // A copy that has been issued, and the memory that it needs until it ends.
  struct UnderWay {
    Buffer staging;
    Region region;
    std::byte* host = nullptr;  // Where a read is to be put once it has ended.
    Buffer landing;  // Where a write arrives first, if it is overlapped.
  };

  // With `overlaps`, large uploads travel beside other work.
  Transfers(const std::string& name, std::shared_ptr<Context> context,
            int64_t memory_bytes, bool overlaps);

  absl::Status Start();

  Buffer LendHostMemory(int64_t bytes);
  void Prefetch(const Buffer& lent, int64_t bytes);
  absl::Status Send(const Buffer& host, const Region& region, std::byte* shard);
  absl::Status Write(const std::byte* host, const Region& region,
                     std::byte* shard);
  // Through the memory of `pool`, if there is one.
  absl::Status Read(const std::byte* shard, const Region& region,
                    std::byte* host, Allocator* pool = nullptr);

  // Makes the device's stream wait for all that `TakeIssued` would give.
  absl::Status Join();
  // Those since the last call.
  std::vector<UnderWay> TakeIssued();

 private:
  // Adds a block to those that can be lent, unless there are enough.
  void PinMore(int64_t bytes);
  // Null if there is no room, or the upload is not worth it.
  absl::StatusOr<Buffer> Land(const std::byte* pinned, int64_t bytes);
  // `transfer` holds the memory at `pinned`, and may have landed already.
  absl::Status Deliver(UnderWay transfer, const std::byte* pinned,
                       std::byte* shard);

  const std::shared_ptr<Context> context_;
  const Driver& driver_;
  const std::shared_ptr<Allocator> pinned_, landing_;
  const bool overlaps_;
  CUstream upload_stream_ = nullptr;
  bool has_prefetched_ = false;  // Since the last `Join`.
  std::vector<UnderWay> issued_;
  int64_t staged_bytes_ = 0;  // Among them.
  // The largest loan that could not be made since the last `Send`.
  std::atomic<int64_t> lacked_bytes_ = 0;
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_TRANSFERS_H_
