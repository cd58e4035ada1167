// Measures the devices' memory, and frees some by splitting arrays.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "runtime/client/local/local_client.h"
#include "runtime/client/margin.h"
#include "runtime/device/interop.h"
#include "runtime/execute/completion.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// False for a result of an execution that has failed.
bool HasValue(const ShardedArray& array) {
  for (int device = 0; device < array.shard_count(); ++device) {
    const Shard& shard = *array.shard(device);
    if (!shard.buffer && !shard.host && !shard.original && !shard.repadding)
      return false;
  }
  return true;
}

}  // namespace

Client::Memory LocalClient::memory() const {
  const int64_t total = target_.hardware().memory_bytes();
  const int64_t allowed =
      std::min(total, first_device().allocator().limit_bytes());
  const int64_t limit = std::min(allowed, available_bytes_.value_or(allowed));
  const bool is_physical = !options_.memory_limit.has_value();
  return {.limit = {limit, MarginOf(limit, is_physical || limit < allowed)},
          .total = {total, MarginOf(total, is_physical)},
          .resident_bytes = placed_.bytes() + waiting_uploads_.bytes(),
          .is_measured = available_bytes_ || first_device().uses_host_memory()};
}

DerivedCache::Tensors LocalClient::FindDerived(
    LoadedExecutable& loaded, int runners, Arrays arguments,
    std::span<const uint64_t> scalars, int step) {
  if (loaded.derivations.empty() && derived_->bytes() == 0)
    return DerivedCache::Tensors(runners);
  DerivedCache::Tensors tensors =
      derived_->Find(loaded, runners, arguments, scalars, step);
  const Memory now = memory();
  const int64_t room =
      now.limit.bytes - now.resident_bytes -
      std::max<int64_t>(now.limit.margin_bytes, loaded.workspace_bytes);
  derived_->ShrinkTo(std::max<int64_t>(room, 0) -
                     loaded.ProgramOf(0).arena_bytes());
  return tensors;
}

absl::Status LocalClient::MeasureFreeMemory() {
  if (first_device().uses_host_memory()) return absl::OkStatus();
  absl::Mutex mutex;
  int64_t least = INT64_MAX;
  const auto measure = [&](Device& device, const Shard*) -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t free, device.interop().FreeBytes());
    absl::MutexLock lock(mutex);
    least = std::min(least, free + device.allocator().held_bytes());
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Visit(nullptr, measure)->Await());
  available_bytes_ = least;
  return absl::OkStatus();
}

absl::Status LocalClient::Reshard(const std::shared_ptr<Array>& array,
                                  const Sharding& sharding) {
  ShardedArray& source = Sharded(array);
  const std::optional<Sharding> present = source.sharding();
  if (!present || present->splits[kHostAxis] || source.is_lent()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "an array that is lent, not placed, or split over hosts cannot become ",
        Describe(source.type(), sharding)));
  }
  Unpad(source);
  AwaitIdle();
  ConfirmShardings();
  ShardedArray parts(source.type());
  Place(parts, sharding);
  if (!HasValue(source) ||
      (present->replicated() && ExtractShards(source, parts).ok())) {
    source.TakeShardsOf(parts);
    return absl::OkStatus();
  }

  // The way through the host needs no spare memory on the devices.
  const Download download = StartDownload(array, /*fingerprint=*/0);
  RETURN_IF_ERROR(download.event->Await());
  for (int device = 0; device < device_count(); ++device) {
    parts.shard(device)->buffer = nullptr;
    parts.shard(device)->host =
        std::const_pointer_cast<std::byte>(download.data);
  }
  source.TakeShardsOf(parts);
  // A shard that still finds no room waits on the host, as an upload does.
  Visit(array, [](Device&, const Shard*) {
    return absl::OkStatus();
  })->Wait(absl::InfiniteDuration());
  return absl::OkStatus();
}

absl::Status LocalClient::ExtractShards(const ShardedArray& whole,
                                        ShardedArray& parts) {
  if (!whole.shard(0)->buffer)
    return absl::FailedPreconditionError("the array is still on the host");
  // Code outside tarry may still be writing the first device's copy, which the
  // others may read. Only the first device can wait for that.
  RETURN_IF_ERROR(Visit(nullptr, [](Device&, const Shard*) {
                    return absl::OkStatus();
                  })->Await());
  const auto completion =
      std::make_shared<Completion>(device_count(), [](Outcome&) {});
  for (int i = 0; i < device_count(); ++i) {
    const bool has_copy = i < whole.shard_count() && whole.shard(i)->buffer;
    const std::byte* const source = whole.shard(has_copy ? i : 0)->buffer.get();
    Device& device = workers_[i]->device();
    Shard& part = *parts.shard(i);
    const auto extract = [source, &device, &part]() -> absl::Status {
      ASSIGN_OR_RETURN(part.buffer,
                       device.allocator().Allocate(part.layout.bytes()));
      return device.interop().Extract(source, part.layout, part.buffer.get());
    };
    workers_[i]->Visit(nullptr, extract, completion);
  }
  NoteQueued(completion, device_count());
  return completion->Await();
}

}  // namespace tarry::runtime
