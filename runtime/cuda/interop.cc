#include "runtime/cuda/interop.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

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
    if (layout.bytes() == 0) return absl::OkStatus();
    for (int64_t row = 0; row < layout.planes * layout.rows;
         row += layout.rows) {
      RETURN_IF_ERROR(InsertPlane(shard + row * layout.row_bytes, layout,
                                  whole + layout.OffsetOf(row)));
    }
    return driver_.cuStreamSynchronize(context_->stream());
  }

  void EmptyCaches() override {
    pinned_->EmptyCache();
    transfers_.EmptyCaches();
  }

 private:
  // With unified addressing, the driver finds out where each end lies.
  absl::Status InsertPlane(const std::byte* from, const ShardLayout& layout,
                           std::byte* to) const {
    const CUDA_MEMCPY2D plane = {
        .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
        .srcDevice = DevicePointer(from),
        .srcPitch = static_cast<size_t>(layout.row_bytes),
        .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
        .dstDevice = DevicePointer(to),
        .dstPitch = static_cast<size_t>(layout.pitch),
        .WidthInBytes = static_cast<size_t>(layout.row_bytes),
        .Height = static_cast<size_t>(layout.rows)};
    // The driver may refuse a pitch that it did not choose itself.
    if (layout.rows > 1 &&
        driver_.cuMemcpy2DAsync(&plane, context_->stream()).ok()) {
      return absl::OkStatus();
    }
    for (int64_t row = 0; row < layout.rows; ++row) {
      RETURN_IF_ERROR(
          driver_.cuMemcpyAsync(DevicePointer(to + row * layout.pitch),
                                DevicePointer(from + row * layout.row_bytes),
                                layout.row_bytes, context_->stream()));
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
