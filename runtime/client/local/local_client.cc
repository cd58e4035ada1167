#include "runtime/client/local/local_client.h"

#include <algorithm>
#include <utility>

#include "runtime/client/calibrate.h"
#include "runtime/client/platforms.h"
#include "runtime/device/cores.h"
#include "runtime/device/host_memory.h"
#include "runtime/execute/completion.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// Enough for a few large batches, but not for a model that was uploaded once.
constexpr int64_t kHostCacheBytes = 512 << 20;
// Uploads are copied by several threads, since one is slower than the bus.
constexpr int kMostCopiers = 8;

}  // namespace

LocalClient::LocalClient(proto::Target target,
                         std::vector<std::unique_ptr<Device>> devices,
                         const ClientOptions& options)
    : options_(options),
      target_(std::move(target)),
      host_(std::make_shared<Allocator>("the host", HostMemoryFor(options))),
      copiers_(
          std::clamp(UsableCores() / options.core_sharers, 1, kMostCopiers)),
      log_(device_count()),
      quorum_(device_count(), options.mesh) {
  host_->SetCacheLimit(kHostCacheBytes);
  for (int i = 0; i < device_count(); ++i) {
    workers_.push_back(std::make_unique<Worker>(std::move(devices[i]), i,
                                                device_count(), quorum_));
  }
}

LocalClient::~LocalClient() {
  Abandon();
  // No device may shut down while another still has work to share with it.
  AwaitIdle();
}

absl::Status LocalClient::Configure() {
  if (device_mesh().size() > 1 && options_.speeds) {
    *target_.mutable_topology()->mutable_speeds() = *options_.speeds;
  } else if (device_mesh().size() > 1 && options_.measures_speeds) {
    ASSIGN_OR_RETURN(*target_.mutable_topology()->mutable_speeds(),
                     Calibrate(*this, mesh()));
    ResetCounters();
  }
  if (options_.memory_limit.has_value()) {
    target_.mutable_hardware()->set_memory_bytes(*options_.memory_limit);
    for (const auto& worker : workers_) {
      worker->device().allocator().SetLimit(*options_.memory_limit);
    }
  }
  return absl::OkStatus();
}

std::vector<std::string> LocalClient::device_names() const {
  return DeviceNames(options_);
}

// With several devices, a head start would decide how uploads are split. So it
// is only for the work that the first of some CPU devices does alone.
EarlyLaunch* LocalClient::early_launch() {
  const bool is_alone =
      shares_memory() || (mesh() == nullptr && device_count() == 1);
  return is_alone && workers_[0]->device().launches_early() ? this : nullptr;
}

std::shared_ptr<Event> LocalClient::Visit(const std::shared_ptr<Array>& array,
                                          const Visitor& visitor) {
  if (array) Unpad(Sharded(array));
  if (array && !array->sharding()) {
    Place(Sharded(array), Sharding(), /*first_device_only=*/true);
    Sharded(array).ConfirmSharding();
  }
  const bool whole = array && array->sharding()->replicated();
  const int involved = Involved(whole && shares_memory());
  auto completion = std::make_shared<Completion>(involved, [](Outcome&) {});
  for (int i = 0; i < involved; ++i) {
    const std::shared_ptr<Shard> shard =
        array && (i == 0 || !whole) ? Sharded(array).shard(i) : nullptr;
    Device& device = workers_[i]->device();
    workers_[i]->Visit(
        shard, [=, &device] { return visitor(device, shard.get()); },
        completion);
  }
  NoteQueued(completion, involved);
  return completion;
}

Counters LocalClient::counters() const {
  Counters counters = log_.counters();
  counters.derivations = derived_->misses();
  counters.derived_bytes = derived_->bytes();
  for (const auto& worker : workers_) {
    const Allocator& allocator = worker->device().allocator();
    counters.peak_bytes = std::max(counters.peak_bytes, allocator.peak_bytes());
    if (const int64_t used = allocator.used_bytes();
        used >= counters.used_bytes) {
      counters.used_bytes = used;
      counters.limit_bytes = allocator.limit_bytes();
    }
  }
  return counters;
}

void LocalClient::ResetCounters() {
  log_.Reset();
  derived_->ResetMisses();
  ResetPeak();
}

void LocalClient::ResetPeak() {
  log_.ResetPlannedPeak(placed_.bytes() + derived_->bytes());
  for (const auto& worker : workers_) {
    worker->device().allocator().ResetPeak();
  }
}

int LocalClient::Involved(bool first_device_only) const {
  const bool others_idle =
      !last_of_all_ || last_of_all_->Wait(absl::ZeroDuration());
  return first_device_only && others_idle ? 1 : device_count();
}

void LocalClient::NoteQueued(const std::shared_ptr<Event>& event,
                             int involved) {
  last_event_ = event;
  if (involved > 1) last_of_all_ = event;
}

void LocalClient::AwaitIdle() const {
  if (last_event_ != nullptr) last_event_->Wait(absl::InfiniteDuration());
}

void LocalClient::LayOut(ShardedArray& array, Sharding sharding,
                         bool first_device_only) const {
  array.Place(sharding, first_device_only ? Range{0, 1} : LocalDevices(target_),
              device_mesh());
}

void LocalClient::Place(ShardedArray& array, Sharding sharding,
                        bool first_device_only) const {
  LayOut(array, sharding, first_device_only);
  array.SetCharge(placed_.Add(array.shard(0)->layout.bytes()));
}

}  // namespace tarry::runtime
