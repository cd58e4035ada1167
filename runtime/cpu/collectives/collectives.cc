#include "runtime/cpu/collectives/collectives.h"

#include <atomic>
#include <span>
#include <utility>

#include "runtime/device/cores.h"
#include "support/sharding.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

// Equal work on two cores often ends this far apart. But a device that shares
// its core would only keep the one that it waits for from running.
absl::Duration SpinFor(const ClientOptions& options) {
  return options.device_count * options.core_sharers <= UsableCores()
             ? absl::Milliseconds(1)
             : absl::ZeroDuration();
}

}  // namespace

// One run of a collective, as the devices of a process share it.
class Collectives::Meeting : public std::enable_shared_from_this<Meeting> {
 public:
  explicit Meeting(int count)
      : routes_(count),
        devices_(count),
        lanes_(count),
        absent_(count),
        unfinished_(count) {}

  // Returns whether `device` is the last to arrive. `route` outlives the run.
  bool Arrive(int device, const Route& route, Pointers pointers) {
    routes_[device] = &route;
    lanes_[device].pointers.assign(pointers.begin(), pointers.end());
    devices_[device] = lanes_[device].pointers;
    if (--absent_ > 0) return false;
    changed_.Notify();
    return true;
  }

  // Runs the lanes that no other device has taken, that of `device` first.
  void RunLocally(int device, ThreadPool& pool, absl::Duration spin) {
    AwaitArrivals(spin);
    for (int i = 0; i < count(); ++i) {
      const int lane = (device + i) % count();
      if (lanes_[lane].is_taken.exchange(true)) continue;
      routes_[lane]->RunLocally(devices_, pool);
      Finish(lane, absl::OkStatus());
    }
  }

  void RunOwnLane(int device, SharedMemoryLink& link, ThreadPool& pool,
                  absl::Duration spin) {
    AwaitArrivals(spin);
    Finish(device, link.Run(device, *routes_[device], devices_, pool));
  }

  // Once all have arrived.
  void RunAllLanes(NetworkLink& link, bool overlaps) {
    link.Run({routes_, devices_}, overlaps,
             [self = shared_from_this()](const absl::Status& status) {
               for (int lane = 0; lane < self->count(); ++lane)
                 self->Finish(lane, status);
             });
  }

  absl::Status AwaitEnd(absl::Duration spin) {
    changed_.Await([&] { return unfinished_ == 0; }, spin);
    for (const Lane& lane : lanes_) RETURN_IF_ERROR(lane.status);
    return absl::OkStatus();
  }

 private:
  struct Lane {
    std::vector<std::byte*> pointers;
    std::atomic<bool> is_taken = false;
    absl::Status status;
  };

  int count() const { return static_cast<int>(lanes_.size()); }

  void AwaitArrivals(absl::Duration spin) {
    changed_.Await([&] { return absent_ == 0; }, spin);
  }

  void Finish(int lane, absl::Status status) {
    lanes_[lane].status = std::move(status);
    if (--unfinished_ == 0) changed_.Notify();
  }

  std::vector<const Route*> routes_;
  std::vector<Pointers> devices_;
  std::vector<Lane> lanes_;
  std::atomic<int> absent_, unfinished_;
  EventCount changed_;
};

absl::StatusOr<std::shared_ptr<Collectives>> Collectives::Create(
    const ClientOptions& options) {
  auto self = std::make_shared<Collectives>(options);
  if (!options.mesh) return self;
  ASSIGN_OR_RETURN(self->shared_memory_,
                   SharedMemoryLink::Connect(
                       *options.mesh, options.device_count, self->spin_));
  if (!self->shared_memory_)
    self->network_link_.emplace(*options.mesh, *options.network);
  return self;
}

Collectives::Collectives(const ClientOptions& options)
    : mesh_(options.mesh),
      network_(options.network),
      device_mesh_{{mesh_ ? mesh_->count() : 1, options.device_count}},
      spin_(SpinFor(options)),
      waiting_(options.device_count) {}

std::shared_ptr<Collectives::Meeting> Collectives::NextMeeting(int device) {
  absl::MutexLock lock(mutex_);
  if (waiting_[device].empty()) {
    const auto meeting =
        std::make_shared<Meeting>(static_cast<int>(waiting_.size()));
    for (auto& meetings : waiting_) meetings.push_back(meeting);
  }
  std::shared_ptr<Meeting> next = std::move(waiting_[device].front());
  waiting_[device].pop_front();
  return next;
}

Thunk Collectives::Prepare(const proto::Step& step, int device,
                           ThreadPool& pool) {
  const proto::Collective& how = step.collective();
  const int64_t first_device =
      mesh_ ? mesh_->index() * device_mesh_.sizes[kDeviceAxis] : 0;
  const auto route = std::make_shared<const Route>(
      step, device_mesh_, first_device + device, network_link_.has_value());
  const bool is_local =
      device_mesh_.sizes[kHostAxis] == 1 || !AxisSet(how.axes())[kHostAxis];
  const bool uses_network = !is_local && network_link_;
  // An all-reduce may be joined much later, when its operands have left the
  // cache.
  const bool runs_at_join =
      is_local && how.kind() != proto::Collective::ALL_REDUCE;
  const auto in_flight = std::make_shared<std::shared_ptr<Meeting>>();

  const auto start = [=, this, &pool, overlaps = how.overlapped_steps() > 0](
                         Pointers pointers, std::byte*) {
    const std::shared_ptr<Meeting>& meeting = *in_flight = NextMeeting(device);
    const bool is_last = meeting->Arrive(device, *route, pointers);
    if (is_local) {
      if (!runs_at_join) meeting->RunLocally(device, pool, spin_);
    } else if (!uses_network) {
      meeting->RunOwnLane(device, *shared_memory_, pool, spin_);
    } else if (is_last) {
      // No device is last at the next meeting before this one has come to it.
      auto job = [this, meeting, overlaps] {
        meeting->RunAllLanes(*network_link_, overlaps);
      };
      overlaps ? network_thread_.Push(std::move(job))
               : network_thread_.RunOrPush(std::move(job));
    }
    return absl::OkStatus();
  };
  const auto join = [=, this, &pool](Pointers, std::byte*) {
    const std::shared_ptr<Meeting> meeting = std::move(*in_flight);
    if (!meeting) return absl::OkStatus();
    if (runs_at_join) meeting->RunLocally(device, pool, spin_);
    return meeting->AwaitEnd(uses_network ? absl::ZeroDuration() : spin_);
  };
  return {.run = start, .join = join};
}

}  // namespace tarry::runtime::cpu
