// Uploads and downloads.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/client/local/local_client.h"
#include "runtime/device/interop.h"
#include "runtime/execute/completion.h"
#include "runtime/execute/repadding.h"
#include "runtime/format/shard_layout.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr int64_t kUploadChunkBytes = 1 << 20;
// Device memory budget for downloading an array that is split over a mesh.
constexpr int64_t kMeshDownloadBytes = 16 << 20;
constexpr int64_t kMeshDownloadsInLimit = 64;

}  // namespace

absl::StatusOr<std::shared_ptr<Array>> LocalClient::Upload(
    const ArrayType& type, const void* data) {
  ASSIGN_OR_RETURN(Reservations reservations, ReserveFor(type));
  ASSIGN_OR_RETURN(Buffer copy, CopyOf(type, data));
  return std::make_shared<ShardedArray>(type, std::move(copy),
                                        std::move(reservations));
}

absl::StatusOr<std::shared_ptr<Array>> LocalClient::UploadPart(
    const ArrayType& type, int64_t dim, const void* data) {
  const Sharding sharding = Sharding::Along(device_mesh(), {dim});
  if (mesh() == nullptr || dim < 0 || dim >= std::ssize(type.sizes) ||
      type.sizes[dim] % device_mesh().size() != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("a mesh's devices cannot have equal parts of ",
                     Describe(type, sharding)));
  }
  ArrayType part_type = type;
  part_type.sizes[dim] /= mesh()->count();
  ASSIGN_OR_RETURN(Reservations reservations, ReserveFor(type));
  ASSIGN_OR_RETURN(const Buffer part, CopyOf(part_type, data));
  auto array =
      std::make_shared<ShardedArray>(type, nullptr, std::move(reservations));
  Place(*array, sharding);
  array->SetLocalPart(part_type, part);
  return array;
}

absl::StatusOr<std::shared_ptr<Array>> LocalClient::Duplicate(
    const Array& upload) {
  if (upload.sharding()) {
    return absl::FailedPreconditionError("the array is on the devices");
  }
  return Upload(upload.type(), upload.upload().get());
}

absl::StatusOr<std::shared_ptr<Array>> LocalClient::UploadInPlace(
    const ArrayType& type, Buffer host) {
  ASSIGN_OR_RETURN(Reservations reservations, ReserveFor(type));
  if (!first_device().uses_host_memory() && device_mesh().size() == 1) {
    workers_[0]->Prefetch(host, *DenseBytes(type.dtype, type.sizes));
  }
  return std::make_shared<ShardedArray>(type, std::move(host),
                                        std::move(reservations));
}

std::shared_ptr<Array> LocalClient::Stage(const ArrayType& type, Buffer host) {
  return std::make_shared<ShardedArray>(type, std::move(host));
}

std::shared_ptr<Array> LocalClient::Wrap(const ArrayType& type, Buffer buffer) {
  auto array = std::make_shared<ShardedArray>(type);
  Place(*array, Sharding(), /*first_device_only=*/true);
  array->Wrap(std::move(buffer));
  return array;
}

absl::StatusOr<Reservations> LocalClient::ReserveFor(
    const ArrayType& type) const {
  ASSIGN_OR_RETURN(const int64_t bytes, DenseBytes(type.dtype, type.sizes));
  const int64_t share = CeilDiv(bytes, device_mesh().size());
  Reservations reservations = {.charge = waiting_uploads_.Add(share)};
  for (const auto& worker : workers_) {
    const auto reserve = [&] {
      return worker->device().allocator().Reserve(
          share, target_.hardware().memory_bytes());
    };
    auto reservation = reserve();
    if (!reservation.ok()) {
      derived_->Clear();
      reservation = reserve();
    }
    ASSIGN_OR_RETURN(reservations.devices.emplace_back(),
                     std::move(reservation));
  }
  return reservations;
}

absl::StatusOr<Buffer> LocalClient::CopyOf(const ArrayType& type,
                                           const void* data) {
  ASSIGN_OR_RETURN(const int64_t bytes, DenseBytes(type.dtype, type.sizes));
  Buffer copy = workers_[0]->device().LendHostMemory(bytes);
  const bool is_lent = copy != nullptr;
  if (!is_lent) {
    ASSIGN_OR_RETURN(copy, host_->Allocate(bytes));
  }
  copiers_.Copy(static_cast<const std::byte*>(data), copy.get(), bytes,
                kUploadChunkBytes);
  if (type.dtype == proto::BOOL) {
    // To NumPy and C any byte but 0 is true; kernels count on 1.
    std::replace_if(
        copy.get(), copy.get() + bytes,
        [](std::byte byte) { return byte != std::byte{0}; }, std::byte{1});
  }
  // With one device the sharding is known, so the transfer can start while
  // the step is still being recorded.
  if (is_lent && device_mesh().size() == 1) {
    workers_[0]->Prefetch(copy, bytes);
  }
  return copy;
}

Client::Download LocalClient::StartDownload(std::shared_ptr<Array> array,
                                            uint64_t fingerprint) {
  const ShardedArray& source = Sharded(array);
  const auto& [dtype, sizes] = source.type();
  const int64_t bytes = *DenseBytes(dtype, source.padded_sizes());
  const absl::StatusOr<Buffer> whole = host_->Allocate(bytes);
  const Buffer data = whole.value_or(nullptr);
  if (source.sharding().value_or(Sharding()).splits[kHostAxis]) {
    return DownloadFromMesh(source, fingerprint, data);
  }

  // A split array is read from every device, and a replicated one from the
  // first device only.
  int senders = 0;
  if (const auto sharding = source.sharding(); data && sharding) {
    senders = sharding->replicated() ? 1 : device_count();
  } else if (data) {
    std::copy_n(source.upload().get(), bytes, data.get());
  }
  const int involved =
      Involved(/*first_device_only=*/senders <= 1 && shares_memory());
  std::optional<PaddedLayout> padding;
  absl::StatusOr<Buffer> dense = whole;
  if (source.is_padded() && whole.ok()) {
    padding.emplace(dtype, sizes, source.padded_sizes());
    dense = host_->Allocate(padding->dense_bytes());
  }
  auto completion = std::make_shared<Completion>(
      involved,
      [=, padded = padding ? data : nullptr, allocated = dense.status(),
       target = padding ? dense.value_or(nullptr) : nullptr](Outcome& outcome) {
        outcome.status.Update(allocated);
        if (!padding || !outcome.status.ok()) return;
        Interop on_host;
        outcome.status = padding->Unpad(padded.get(), target.get(), on_host);
      });
  for (int i = 0; i < involved; ++i) {
    workers_[i]->Download(i < senders ? source.shard(i) : nullptr, data,
                          completion);
  }
  NoteQueued(completion, involved);
  return {.event = std::move(completion), .data = dense.value_or(nullptr)};
}

Client::Download LocalClient::DownloadFromMesh(const ShardedArray& source,
                                               uint64_t fingerprint,
                                               const Buffer& whole) {
  const auto download = std::make_shared<MeshDownload>(fingerprint);
  const auto& [dtype, sizes] = source.type();
  for (int i = 0; i < device_mesh().size(); ++i) {
    download->layouts.push_back(
        LayoutOfShard(dtype, sizes, *source.sharding(), device_mesh(), i));
  }
  download->budget_bytes =
      std::min(kMeshDownloadBytes, options_.memory_limit.value_or(INT64_MAX) /
                                       kMeshDownloadsInLimit);
  // The shards arrive back to back. If that is their order, skip the copy.
  int64_t bytes = 0;
  bool in_order = true;
  for (const ShardLayout& layout : download->layouts) {
    in_order &= !whole || (layout.is_contiguous() && layout.offset == bytes);
    bytes += layout.bytes();
  }
  download->shards =
      in_order ? whole : host_->Allocate(bytes).value_or(nullptr);
  auto completion =
      std::make_shared<Completion>(device_count(), [=](Outcome& outcome) {
        if (in_order || !outcome.status.ok()) return;
        const std::byte* shard = download->shards.get();
        for (const ShardLayout& layout : download->layouts) {
          layout.Insert(shard, whole.get());
          shard += layout.bytes();
        }
      });
  for (int i = 0; i < device_count(); ++i) {
    workers_[i]->DownloadFromMesh(source.shard(i), download, completion);
  }
  last_event_ = completion;
  return {.event = std::move(completion), .data = whole};
}

}  // namespace tarry::runtime
