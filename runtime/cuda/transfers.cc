#include "runtime/cuda/transfers.h"

#include <algorithm>
#include <utility>

#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// Bounds the pinned memory that the first upload of a large model takes.
constexpr int64_t kMaxStagedBytes = 256 << 20;
// Bounds the pinned memory that uploads hold while waiting for an execution.
constexpr int64_t kMostLentBytes = 1 << 30;
// One batch is being recorded, while a second is queued and a third runs.
constexpr size_t kBatchesInFlight = 3;
// A smaller upload is over before a second stream would have paid for itself.
constexpr int64_t kLeastOverlappedBytes = 64 << 10;
// Landing buffers hold early uploads and stay cached. They get enough for a few
// large batches, but at most 1/kLandingShare of the device's memory.
constexpr int64_t kMostLandingBytes = 512 << 20;
constexpr int64_t kLandingShare = 32;

// The deleter of a lent buffer. Its type marks the buffer as pinned.
struct PinnedUpload {
  Buffer pinned;
  // After `Prefetch`: a copy on the device, once the event has happened.
  Buffer landing;
  EventHandle landed;

  // A deleter lasts as long as any weak pointer to its buffer does.
  void operator()(std::byte*) { *this = {}; }
};

}  // namespace

Transfers::Transfers(const std::string& name, std::shared_ptr<Context> context,
                     int64_t memory_bytes, bool overlaps)
    : context_(std::move(context)),
      driver_(context_->driver()),
      pinned_(std::make_shared<Allocator>("the host's pinned memory",
                                          PinnedMemory(context_))),
      landing_(std::make_shared<Allocator>(name, DeviceMemory(context_))),
      overlaps_(overlaps) {
  landing_->SetLimit(std::min(memory_bytes / kLandingShare, kMostLandingBytes));
}

absl::Status Transfers::Start() {
  ASSIGN_OR_RETURN(upload_stream_, context_->NewStream(/*urgent=*/false));
  return absl::OkStatus();
}

// Pinning can deadlock with a collective, and only the device's thread knows
// when it is safe. So this only lends memory that is already pinned.
Buffer Transfers::LendHostMemory(int64_t bytes) {
  if (!overlaps_ || bytes < kLeastOverlappedBytes ||
      bytes > kMostLentBytes - pinned_->used_bytes()) {
    return nullptr;
  }
  Buffer pinned = pinned_->Reuse(bytes);
  if (pinned == nullptr) {
    lacked_bytes_ = std::max(lacked_bytes_.load(), bytes);
    return nullptr;
  }
  return MarkPinned(std::move(pinned));
}

Buffer Transfers::MarkPinned(Buffer pinned) {
  std::byte* data = pinned.get();
  return {data, PinnedUpload{std::move(pinned)}};
}

Buffer Transfers::KeepUntilUnused(Buffer buffer) {
  std::byte* data = buffer.get();
  return {data,
          [dropped = dropped_, buffer = std::move(buffer)](std::byte*) mutable {
            absl::MutexLock lock(dropped->mutex);
            dropped->buffers.push_back(std::move(buffer));
          }};
}

void Transfers::EmptyCaches() {
  pinned_->EmptyCache();
  landing_->EmptyCache();
}

void Transfers::PinMore(int64_t bytes) {
  std::vector<Buffer> idle;
  while (Buffer block = pinned_->Reuse(bytes)) idle.push_back(std::move(block));
  if (idle.size() < kBatchesInFlight &&
      bytes <= kMostLentBytes - pinned_->used_bytes()) {
    pinned_->Allocate(bytes).IgnoreError();  // It stays in the cache.
  }
}

// Errors are ignored here: `Send` then repeats the copy, and reports them.
void Transfers::Prefetch(const Buffer& lent, int64_t bytes) {
  const EventHandle event =
      context_->NewEvent(CU_EVENT_DISABLE_TIMING).value_or(nullptr);
  const Buffer landing = Land(lent.get(), bytes).value_or(nullptr);
  if (landing == nullptr) return;
  has_prefetched_ = true;
  issued_.push_back({.staging = lent, .landing = landing});
  if (event && driver_.cuEventRecord(event.get(), upload_stream_).ok()) {
    PinnedUpload& upload = *std::get_deleter<PinnedUpload>(lent);
    upload.landing = landing;
    upload.landed = event;
  }
}

absl::Status Transfers::Send(const Buffer& host, const ShardLayout& layout,
                             std::byte* shard) {
  if (const int64_t bytes = lacked_bytes_.exchange(0)) PinMore(bytes);
  const PinnedUpload* upload = std::get_deleter<PinnedUpload>(host);
  if (upload == nullptr || !layout.is_contiguous() || layout.bytes() == 0) {
    return Write(host.get(), layout, shard);
  }
  if (upload->landed) {
    RETURN_IF_ERROR(
        driver_.cuStreamWaitEvent(context_->stream(), upload->landed.get(), 0));
  }
  return Deliver(
      {.staging = host, .layout = layout, .landing = upload->landing},
      host.get() + layout.offset, shard);
}

absl::Status Transfers::Write(const std::byte* host, const ShardLayout& layout,
                              std::byte* shard) {
  if (layout.bytes() == 0) return absl::OkStatus();
  if (staged_bytes_ > kMaxStagedBytes) {
    RETURN_IF_ERROR(Join());
    RETURN_IF_ERROR(driver_.cuStreamSynchronize(context_->stream()));
    std::erase_if(issued_, [](const InFlight& copy) { return !copy.host; });
    staged_bytes_ = 0;
  }
  ASSIGN_OR_RETURN(const Buffer staging, pinned_->Allocate(layout.bytes()));
  staged_bytes_ += layout.bytes();
  layout.Extract(host, staging.get());
  return Deliver({staging, layout}, staging.get(), shard);
}

// Earlier work may still be using the destination. So the slow host-to-device
// copy overlaps it into a spare landing buffer, and a fast device copy follows.
absl::StatusOr<Buffer> Transfers::Land(const std::byte* pinned, int64_t bytes) {
  if (!overlaps_ || bytes < kLeastOverlappedBytes) return nullptr;
  Buffer landing = landing_->Allocate(bytes).value_or(nullptr);
  if (landing == nullptr) return nullptr;
  RETURN_IF_ERROR(driver_.cuMemcpyHtoDAsync(DevicePointer(landing.get()),
                                            pinned, bytes, upload_stream_));
  return landing;
}

absl::Status Transfers::Deliver(InFlight transfer, const std::byte* pinned,
                                std::byte* shard) {
  const int64_t bytes = transfer.layout.bytes();
  Buffer& landing = issued_.emplace_back(std::move(transfer)).landing;
  if (landing == nullptr) {
    ASSIGN_OR_RETURN(landing, Land(pinned, bytes));
    if (landing)
      RETURN_IF_ERROR(context_->Order(upload_stream_, context_->stream()));
  }
  if (landing == nullptr) {
    return driver_.cuMemcpyHtoDAsync(DevicePointer(shard), pinned, bytes,
                                     context_->stream());
  }
  return driver_.cuMemcpyDtoDAsync(DevicePointer(shard),
                                   DevicePointer(landing.get()), bytes,
                                   context_->stream());
}

absl::Status Transfers::Read(const std::byte* shard, const ShardLayout& layout,
                             std::byte* host, Allocator* pool) {
  if (layout.bytes() == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Buffer staging,
                   (pool ? *pool : *pinned_).Allocate(layout.bytes()));
  staged_bytes_ += layout.bytes();
  issued_.push_back({staging, layout, host});
  return driver_.cuMemcpyDtoHAsync(staging.get(), DevicePointer(shard),
                                   layout.bytes(), context_->stream());
}

absl::Status Transfers::Join() {
  if (!std::exchange(has_prefetched_, false)) return absl::OkStatus();
  return context_->Order(upload_stream_, context_->stream());
}

std::vector<Transfers::InFlight> Transfers::TakeIssued() {
  staged_bytes_ = 0;
  absl::MutexLock lock(dropped_->mutex);
  for (Buffer& buffer : std::exchange(dropped_->buffers, {})) {
    issued_.push_back({.staging = std::move(buffer)});
  }
  return std::exchange(issued_, {});
}

}  // namespace tarry::runtime::cuda
