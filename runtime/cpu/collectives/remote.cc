#include "runtime/cpu/collectives/remote.h"

#include <algorithm>
#include <utility>

#include "absl/debugging/leak_check.h"
#include "absl/time/time.h"
#include "runtime/distributed/peers.h"
#include "runtime/distributed/topology.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

using Pattern = Phase::Pattern;

// A window has a slot of this size for each process: enough to hide the latency
// of a message.
constexpr int64_t kSlotBytes = 1 << 20;

}  // namespace

NetworkLink::~NetworkLink() {
  // A network operation cannot be cancelled, and may still use its memory.
  for (const Transfer& transfer : transfers_) {
    if (transfer.event) absl::IgnoreLeak(new (std::nothrow) Transfer(transfer));
  }
}

absl::Status NetworkLink::Run(std::span<const Route* const> lanes,
                              std::span<const Pointers> devices) {
  RETURN_IF_ERROR(mesh_.status());
  for (size_t number = 0; number < lanes[0]->phases().size(); ++number)
    RETURN_IF_ERROR(RunPhase(lanes, number, devices));
  return absl::OkStatus();
}

absl::Status NetworkLink::RunPhase(std::span<const Route* const> lanes,
                                   size_t number,
                                   std::span<const Pointers> devices) {
  const auto move = [&](std::vector<Move> Phase::* moves, Range window,
                        Pointers slots) {
    for (const Route* lane : lanes) {
      const Phase& phase = lane->phases()[number];
      lane->Run(phase.*moves, window, devices, slots, caller_);
      window.begin -= phase.bytes;
    }
  };
  const Pattern pattern = lanes[0]->phases()[number].pattern;
  int64_t bytes = 0;
  for (const Route* lane : lanes) bytes += lane->phases()[number].bytes;
  // The network divides a sum among the processes itself.
  const int64_t most =
      kSlotBytes * (pattern == Pattern::kSum ? mesh_.count() : 1);
  const int64_t windows = CeilDiv(bytes, most);
  for (int64_t next = 0; next <= windows; ++next) {
    if (next < windows) {
      Transfer& transfer = transfers_[next % 2];
      RETURN_IF_ERROR(
          LayOut(transfer, pattern,
                 {next * most, std::min(most, bytes - next * most)}));
      move(&Phase::packs, transfer.window, transfer.outgoing);
      transfer.event = Start(transfer, pattern, lanes[0]->dtype());
    }
    if (next > 0) {
      Transfer& transfer = transfers_[(next - 1) % 2];
      RETURN_IF_ERROR(Await(transfer));
      move(&Phase::unpacks, transfer.window, transfer.incoming);
    }
  }
  return absl::OkStatus();
}

absl::Status NetworkLink::LayOut(Transfer& transfer, Pattern pattern,
                                 Range window) {
  const int64_t hosts = mesh_.count(), host = mesh_.index();
  // Slot number `first + pitch * process` serves a process.
  struct Slots {
    int64_t first, pitch;
  };
  Slots outgoing = {0, pattern == Pattern::kSum ? 0 : 1}, incoming = outgoing;
  int64_t slots = pattern == Pattern::kSum ? 1 : hosts;
  if (pattern == Pattern::kAllToAll && network_.has_all_to_all()) {
    incoming.first = hosts;
    slots = 2 * hosts;
  } else if (pattern == Pattern::kAllToAll) {
    // Every process gathers all that any has to send.
    outgoing.first = host * hosts;
    incoming = {host, hosts};
    slots = hosts * hosts;
  }
  if (const int64_t bytes = slots * window.size; bytes > transfer.capacity) {
    absl::StatusOr<Buffer> staging = allocator_->Allocate(bytes);
    if (!staging.ok()) return FailMesh(mesh_, staging.status());
    transfer.staging = *std::move(staging);
    transfer.capacity = bytes;
    allocator_->EmptyCache();
    // A short stream leaves a gap, which must not show what the heap has held.
    std::fill_n(transfer.staging.get(), bytes, std::byte{0});
  }
  const auto locate = [&](Slots where, std::vector<std::byte*>& addresses) {
    addresses.resize(hosts);
    for (int64_t process = 0; process < hosts; ++process) {
      addresses[process] = transfer.staging.get() +
                           (where.first + where.pitch * process) * window.size;
    }
  };
  transfer.window = window;
  locate(outgoing, transfer.outgoing);
  locate(incoming, transfer.incoming);
  return absl::OkStatus();
}

std::shared_ptr<Event> NetworkLink::Start(const Transfer& transfer,
                                          Pattern pattern, DType dtype) {
  std::byte* const staging = transfer.staging.get();
  const int64_t bytes = transfer.window.size;
  if (pattern == Pattern::kSum)
    return network_.Sum(staging, bytes / BytesOf(dtype), dtype);
  if (pattern == Pattern::kGather) return network_.Gather(staging, bytes);
  return network_.has_all_to_all()
             ? network_.AllToAll(staging, transfer.incoming[0], bytes)
             : network_.Gather(staging, mesh_.count() * bytes);
}

absl::Status NetworkLink::Await(Transfer& transfer) {
  Event& event = *transfer.event;
  RETURN_IF_ERROR(AwaitPeers(
      mesh_, [&](absl::Duration timeout) { return event.Wait(timeout); }));
  if (!event.status().ok()) return FailMeshOnLink(mesh_, event.status());
  transfer.event.reset();
  return absl::OkStatus();
}

}  // namespace tarry::runtime::cpu
