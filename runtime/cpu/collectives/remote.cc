#include "runtime/cpu/collectives/remote.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/debugging/leak_check.h"
#include "absl/time/time.h"
#include "runtime/distributed/peers.h"
#include "runtime/distributed/topology.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

using Pattern = Phase::Pattern;

constexpr int kMostInBackground = 2;

int64_t WindowBytes(Pattern pattern, int64_t hosts) {
  // A bucket of gradients leaves in one piece, and so delays nothing after it.
  if (pattern == Pattern::kSum) return 24 << 20;
  // There is a slot for each process, which must hide the latency of a message.
  return std::clamp<int64_t>(4096 / hosts, 256, 1024) << 10;
}

// A short stream leaves a gap, which must not show what the heap has held.
class ZeroedMemory final : public MemorySource {
 public:
  std::byte* Allocate(int64_t bytes) override {
    return static_cast<std::byte*>(std::calloc(bytes, 1));
  }
  void Free(std::byte* block) override { std::free(block); }
};

}  // namespace

// One window on its way.
class NetworkLink::Transfer {
 public:
  Transfer(NetworkLink& link, Lanes lanes, size_t phase, Range window)
      : link_(link), lanes_(lanes), phase_(phase), window_(window) {}
  Transfer(const Transfer&) = delete;

  ~Transfer() {
    // A network operation cannot be cancelled, and may still use its memory.
    if (event_)
      absl::IgnoreLeak(new (std::nothrow) std::pair(event_, staging_));
  }

  absl::Status Start() {
    Network& network = link_.network_;
    const int64_t hosts = link_.mesh_.count(), host = link_.mesh_.index();
    const int64_t bytes = window_.size;
    const Route& route = *lanes_.routes[0];
    const Pattern pattern = route.phases()[phase_].pattern;
    if (pattern == Pattern::kSum) {
      RETURN_IF_ERROR(Pack(1, {0, 0}, {0, 0}));
      event_ =
          network.Sum(slot(0), bytes / BytesOf(route.dtype()), route.dtype());
    } else if (pattern == Pattern::kGather) {
      RETURN_IF_ERROR(Pack(hosts, {0, 1}, {0, 1}));
      event_ = network.Gather(slot(0), bytes);
    } else if (network.has_all_to_all()) {
      RETURN_IF_ERROR(Pack(2 * hosts, {0, 1}, {hosts, 1}));
      event_ = network.AllToAll(slot(0), slot(hosts), bytes);
    } else {
      // Every process gathers all that any has to send.
      RETURN_IF_ERROR(Pack(hosts * hosts, {host * hosts, 1}, {host, hosts}));
      event_ = network.Gather(slot(0), hosts * bytes);
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    RETURN_IF_ERROR(AwaitPeers(link_.mesh_, [&](absl::Duration timeout) {
      return event_->Wait(timeout);
    }));
    if (!event_->status().ok())
      return FailMeshOnLink(link_.mesh_, event_->status());
    event_.reset();
    Run(&Phase::unpacks, incoming_);
    return absl::OkStatus();
  }

 private:
  // Slot number `first + pitch * process` serves a process.
  struct Slots {
    int64_t first, pitch;
  };

  std::byte* slot(int64_t index) const {
    return staging_.get() + index * window_.size;
  }

  absl::Status Pack(int64_t slots, Slots outgoing, Slots incoming) {
    absl::StatusOr<Buffer> staging = link_.staging_->Allocate(
        slots * window_.size, Allocator::Lifetime::kBrief);
    if (!staging.ok()) return FailMesh(link_.mesh_, staging.status());
    staging_ = *std::move(staging);
    incoming_ = incoming;
    Run(&Phase::packs, outgoing);
    return absl::OkStatus();
  }

  void Run(std::vector<Move> Phase::* moves, Slots where) const {
    std::vector<std::byte*> slots(link_.mesh_.count());
    for (int64_t process = 0; process < std::ssize(slots); ++process)
      slots[process] = slot(where.first + where.pitch * process);
    ThreadPool this_thread(1);
    Range window = window_;
    for (const Route* route : lanes_.routes) {
      const Phase& phase = route->phases()[phase_];
      route->Run(phase.*moves, window, lanes_.devices, slots, this_thread);
      window.begin -= phase.bytes;
    }
  }

  NetworkLink& link_;
  const Lanes lanes_;
  const size_t phase_;
  const Range window_;
  Buffer staging_;
  Slots incoming_ = {};
  std::shared_ptr<Event> event_;  // Null once it has succeeded.
};

NetworkLink::NetworkLink(Mesh& mesh, Network& network)
    : mesh_(mesh),
      network_(network),
      staging_(std::make_shared<Allocator>("the host",
                                           std::make_unique<ZeroedMemory>())) {}

void NetworkLink::Run(Lanes lanes, bool overlaps,
                      absl::AnyInvocable<void(absl::Status)> done) {
  if (overlaps) {
    const auto has_room = [this] { return in_background_ < kMostInBackground; };
    const absl::MutexLock lock(mutex_, absl::Condition(&has_room));
    ++in_background_;
  }
  auto finish = [last = Send(lanes), done = std::move(done)]() mutable {
    absl::Status status = last.status();
    if (last.ok() && *last) status = std::exchange(*last, nullptr)->Finish();
    done(std::move(status));
  };
  if (!overlaps) return finish();
  receiver_.Push([this, finish = std::move(finish)]() mutable {
    finish();
    const absl::MutexLock lock(mutex_);
    --in_background_;
  });
}

absl::StatusOr<std::unique_ptr<NetworkLink::Transfer>> NetworkLink::Send(
    Lanes lanes) {
  RETURN_IF_ERROR(mesh_.status());
  const std::span<const Phase> phases = lanes.routes[0]->phases();
  std::unique_ptr<Transfer> last;
  for (size_t phase = 0; phase < phases.size(); ++phase) {
    // A phase packs what the one before it has unpacked.
    if (last) RETURN_IF_ERROR(std::exchange(last, nullptr)->Finish());
    int64_t bytes = 0;
    for (const Route* route : lanes.routes)
      bytes += route->phases()[phase].bytes;
    const int64_t most = WindowBytes(phases[phase].pattern, mesh_.count());
    for (int64_t begin = 0; begin < bytes; begin += most) {
      auto next = std::make_unique<Transfer>(
          *this, lanes, phase, Range{begin, std::min(most, bytes - begin)});
      RETURN_IF_ERROR(next->Start());
      if (last) RETURN_IF_ERROR(last->Finish());
      last = std::move(next);
    }
  }
  return last;
}

}  // namespace tarry::runtime::cpu
