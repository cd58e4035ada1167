#include "runtime/cuda/interop.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// The rows of `layout`, back to back.
ShardLayout Packed(ShardLayout layout) {
  layout.offset = 0;
  layout.pitch = layout.row_bytes;
  layout.plane_pitch = layout.rows * layout.row_bytes;
  return layout;
}

class CudaInterop final : public Interop {
 public:
  CudaInterop(std::shared_ptr<Context> context, Transfers& transfers,
              Switches switches)
      : context_(std::move(context)),
        driver_(context_->driver()),
        transfers_(transfers),
        switches_(switches),
        pinned_(std::make_shared<Allocator>("the host's pinned memory",
                                            PinnedMemory(context_))) {}

  std::optional<int> gpu() const override { return context_->ordinal(); }
  bool lends() const override { return switches_.lending; }

  void NoteBorrower(void* handle) override {
    CUstream stream = handle ? static_cast<CUstream>(handle) : CU_STREAM_LEGACY;
    absl::MutexLock lock(mutex_);
    if (std::ranges::count(borrowers_, stream) == 0) {
      borrowers_.push_back(stream);
    }
  }

  Buffer Adopt(Buffer foreign) override {
    return transfers_.KeepUntilUnused(std::move(foreign));
  }

  Allocator* pinned_memory() override {
    return switches_.pinning ? pinned_.get() : nullptr;
  }

  Buffer MarkPinned(Buffer pinned) override {
    return Transfers::MarkPinned(std::move(pinned));
  }

  absl::Status AwaitBorrowers() override {
    absl::MutexLock lock(mutex_);
    for (CUstream borrower : borrowers_) {
      RETURN_IF_ERROR(context_->Order(borrower, context_->stream()));
    }
    return absl::OkStatus();
  }

  absl::Status Zero(std::byte* data, int64_t bytes) override {
    return driver_.cuMemsetD8Async(DevicePointer(data), 0, bytes,
                                   context_->stream());
  }

  absl::Status Insert(const std::byte* shard, const ShardLayout& layout,
                      std::byte* whole) override {
    return CopyPlanes(shard, Packed(layout), whole, layout);
  }

  absl::Status Extract(const std::byte* whole, const ShardLayout& layout,
                       std::byte* shard) override {
    return CopyPlanes(whole, layout, shard, Packed(layout));
  }

  absl::StatusOr<int64_t> FreeBytes() override {
    size_t free = 0, total = 0;
    RETURN_IF_ERROR(driver_.cuMemGetInfo(&free, &total));
    return static_cast<int64_t>(free);
  }

  void EmptyCaches() override {
    pinned_->EmptyCache();
    transfers_.EmptyCaches();
  }

 private:
  // The two layouts differ only in their offsets and pitches.
  absl::Status CopyPlanes(const std::byte* from, const ShardLayout& source,
                          std::byte* to, const ShardLayout& target) const {
    if (source.bytes() == 0) return absl::OkStatus();
    for (int64_t row = 0; row < source.planes * source.rows;
         row += source.rows) {
      RETURN_IF_ERROR(CopyPlane(from + source.OffsetOf(row), source,
                                to + target.OffsetOf(row), target));
    }
    return driver_.cuStreamSynchronize(context_->stream());
  }

  // With unified addressing, the driver finds out where each end lies.
  absl::Status CopyPlane(const std::byte* from, const ShardLayout& source,
                         std::byte* to, const ShardLayout& target) const {
    const CUDA_MEMCPY2D plane = {
        .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
        .srcDevice = DevicePointer(from),
        .srcPitch = static_cast<size_t>(source.pitch),
        .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
        .dstDevice = DevicePointer(to),
        .dstPitch = static_cast<size_t>(target.pitch),
        .WidthInBytes = static_cast<size_t>(source.row_bytes),
        .Height = static_cast<size_t>(source.rows)};
    // The driver may refuse a pitch that it did not choose itself.
    if (source.rows > 1 &&
        driver_.cuMemcpy2DAsync(&plane, context_->stream()).ok()) {
      return absl::OkStatus();
    }
    for (int64_t row = 0; row < source.rows; ++row) {
      RETURN_IF_ERROR(
          driver_.cuMemcpyAsync(DevicePointer(to + row * target.pitch),
                                DevicePointer(from + row * source.pitch),
                                source.row_bytes, context_->stream()));
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Context> context_;
  const Driver& driver_;
  Transfers& transfers_;
  const Switches switches_;
  const std::shared_ptr<Allocator> pinned_;
  absl::Mutex mutex_;
  std::vector<CUstream> borrowers_;
};

}  // namespace

std::unique_ptr<Interop> NewInterop(std::shared_ptr<Context> context,
                                    Transfers& transfers, Switches switches) {
  return std::make_unique<CudaInterop>(std::move(context), transfers, switches);
}

}  // namespace tarry::runtime::cuda
