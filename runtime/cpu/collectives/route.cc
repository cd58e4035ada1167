#include "runtime/cpu/collectives/route.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "support/math.h"

namespace tarry::runtime::cpu {
namespace {

using Pattern = Phase::Pattern;
using Places = std::vector<Place>;

// Up to this size over all processes, an all-reduce is fastest as one gather,
// which takes the fewest hops.
constexpr int64_t kSmallGatherBytes = 128 << 10;
constexpr int64_t kCacheLineBytes = 64;
// A copy to several places goes in runs that stay in the second-level cache.
constexpr int64_t kCopyRunBytes = 64 << 10;
// Threads share a window in tasks of this size, and each takes a few at least.
constexpr int64_t kTaskBytes = 4 << 10;
constexpr int64_t kTasksPerThread = 16;

Places operator+(Places first, const Places& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Part number `index` of `count`, in whole cache lines as far as there are any.
ShardLayout Divide(const ShardLayout& whole, int64_t index, int64_t count) {
  const Range part = ShardRange(RoundUp(whole.row_bytes, kCacheLineBytes),
                                kCacheLineBytes, index, count);
  return {.offset = whole.offset + part.begin,
          .row_bytes =
              std::clamp<int64_t>(whole.row_bytes - part.begin, 0, part.size)};
}

// Lays moves end to end in a stream.
class Stream {
 public:
  explicit Stream(std::vector<Move>& moves) : moves_(moves) {}

  void Add(int64_t bytes, Places from, Places to) {
    if (bytes == 0) return;
    moves_.push_back({std::move(from), std::move(to), {bytes_, bytes}});
    bytes_ += bytes;
  }

 private:
  std::vector<Move>& moves_;
  int64_t bytes_ = 0;
};

// The first process has the largest part of everything, so its streams give
// `Phase::bytes`.
class Router {
 public:
  Router(const proto::Step& step, const DeviceMesh& mesh, int64_t device)
      : step_(step),
        mesh_(mesh),
        axes_(step.collective().axes()),
        count_(step.operands_size()),
        host_(mesh.Coordinate(device, kHostAxis)),
        lane_(mesh.Coordinate(device, kDeviceAxis)),
        hosts_(Along(kHostAxis, host_)),
        lanes_(Along(kDeviceAxis, lane_)) {
    const proto::Collective& how = step.collective();
    if (how.has_from())
      from_ = Sharding::Along(mesh, FromProto(how.from()), axes_);
    if (how.has_to()) to_ = Sharding::Along(mesh, FromProto(how.to()), axes_);
  }

  std::vector<Phase> AllGather() const {
    return {Gather(
        [&](int i, int64_t host) { return Received(i, {host, lane_}, Own()); },
        [&](Stream& stream, int i, const ShardLayout& part) {
          stream.Add(part.bytes(), {In(lane_, i, {.row_bytes = part.bytes()})},
                     Outgoing(host_) + InGroup(count_ + i, part));
        })};
  }

  std::vector<Phase> ReduceScatter() const {
    return {Scatter(
        [&](int i, int64_t host) { return Sent(i, Own(), {host, lane_}); },
        [&](int i, const ShardLayout& part) {
          return Places{In(lane_, count_ + i, {.row_bytes = part.bytes()})};
        })};
  }

  std::vector<Phase> AllToAll() const {
    Phase phase = {.pattern = Pattern::kAllToAll};
    for (const int64_t lane : lanes_)
      phase.bytes += Sent(0, {hosts_[0], lane_}, {hosts_[0], lane}).bytes();
    for (const int64_t host : hosts_) {
      Stream packs(phase.packs), unpacks(phase.unpacks);
      for (const int64_t lane : lanes_) {
        const ShardLayout sent = Sent(0, Own(), {host, lane}),
                          received = Received(0, {host, lane_}, {host_, lane});
        const Place result = In(lane, 1, received);
        packs.Add(sent.bytes(), {In(lane_, 0, sent)},
                  {host == host_ ? result : StreamOf(host)});
        if (host != host_)
          unpacks.Add(received.bytes(), {StreamOf(host)}, {result});
      }
    }
    return {phase};
  }

  std::vector<Phase> AllReduce(bool can_sum) const {
    int64_t bytes = 0;
    for (int i = 0; i < count_; ++i) bytes += Whole(i).bytes();
    // Groups may differ in size, but must all choose the same patterns.
    const bool is_small = std::ssize(lanes_) == mesh_.sizes[kDeviceAxis] &&
                          bytes * std::ssize(hosts_) <= kSmallGatherBytes;
    if (hosts_.size() > 1 && is_small) return {ReduceAtOnce(Pattern::kGather)};
    if (hosts_.size() > 1 && can_sum &&
        step_.collective().combiner() == proto::Collective::ADD &&
        BytesOf(step_.operands(0).dtype()) >= 4) {
      return {ReduceAtOnce(Pattern::kSum)};
    }
    const auto part_of = [&](int i, int64_t host) {
      return Divide(Share(i), host - hosts_[0], std::ssize(hosts_));
    };
    std::vector<Phase> phases = {
        Scatter(part_of, [&](int i, const ShardLayout& part) {
          return InGroup(count_ + i, part);
        })};
    if (hosts_.size() == 1) return phases;
    phases.push_back(Gather(part_of, [&](Stream& stream, int i,
                                         const ShardLayout& part) {
      stream.Add(part.bytes(), {In(lane_, count_ + i, part)}, Outgoing(host_));
    }));
    return phases;
  }

 private:
  struct Member {
    int64_t host, lane;
  };
  // The part of a tensor, by its number, that belongs to this lane of a host.
  using PartOf = absl::FunctionRef<ShardLayout(int, int64_t host)>;

  // Each host's part goes to all results. `pack` sends this host's.
  Phase Gather(
      PartOf part_of,
      absl::FunctionRef<void(Stream&, int, const ShardLayout&)> pack) const {
    Phase phase = {.pattern = Pattern::kGather, .bytes = Longest(part_of)};
    for (const int64_t host : hosts_) {
      Stream stream(host == host_ ? phase.packs : phase.unpacks);
      for (int i = 0; i < count_; ++i) {
        const ShardLayout part = part_of(i, host);
        if (host == host_) {
          pack(stream, i, part);
        } else {
          stream.Add(part.bytes(), {StreamOf(host)}, InGroup(count_ + i, part));
        }
      }
    }
    return phase;
  }

  // Each host combines its own part of all operands into `results`.
  Phase Scatter(
      PartOf part_of,
      absl::FunctionRef<Places(int, const ShardLayout&)> results) const {
    Phase phase = {.pattern = Pattern::kAllToAll, .bytes = Longest(part_of)};
    for (const int64_t host : hosts_) {
      Stream stream(host == host_ ? phase.unpacks : phase.packs);
      for (int i = 0; i < count_; ++i) {
        const ShardLayout part = part_of(i, host);
        if (host != host_) {
          stream.Add(part.bytes(), InGroup(i, part), {StreamOf(host)});
          continue;
        }
        Places terms;
        for (const int64_t sender : hosts_) {
          terms =
              std::move(terms) +
              (sender == host_ ? InGroup(i, part) : Places{StreamOf(sender)});
        }
        stream.Add(part.bytes(), std::move(terms), results(i, part));
      }
    }
    return phase;
  }

  // Every host combines all streams in one order, unless the network has.
  Phase ReduceAtOnce(Pattern pattern) const {
    Phase phase = {.pattern = pattern};
    Places terms;
    for (const int64_t host : hosts_) {
      if (pattern != Pattern::kSum || host == host_)
        terms.push_back(StreamOf(host));
    }
    Stream packs(phase.packs), unpacks(phase.unpacks);
    for (int i = 0; i < count_; ++i) {
      const ShardLayout share = Share(i);
      packs.Add(share.bytes(), InGroup(i, share), Outgoing(host_));
      unpacks.Add(share.bytes(), terms, InGroup(count_ + i, share));
      phase.bytes += share.bytes();
    }
    return phase;
  }

  int64_t Longest(PartOf part_of) const {
    int64_t bytes = 0;
    for (int i = 0; i < count_; ++i) bytes += part_of(i, hosts_[0]).bytes();
    return bytes;
  }

  // The coordinates that the group has along `axis`.
  std::vector<int64_t> Along(MeshAxis axis, int64_t own) const {
    std::vector<int64_t> coordinates;
    for (int64_t i = 0; i < mesh_.sizes[axis]; ++i) {
      if (axes_[axis] || i == own) coordinates.push_back(i);
    }
    return coordinates;
  }

  Member Own() const { return {host_, lane_}; }
  int64_t IndexOf(Member member) const {
    return member.host * mesh_.sizes[kDeviceAxis] + member.lane;
  }

  static Place In(int64_t lane, int index, const ShardLayout& layout) {
    return {static_cast<int>(lane), index, layout};
  }
  // The same place on each device of this process that is in the group.
  Places InGroup(int index, const ShardLayout& layout) const {
    Places places;
    for (const int64_t lane : lanes_) places.push_back(In(lane, index, layout));
    return places;
  }
  static Place StreamOf(int64_t host) {
    return {Place::kStream, static_cast<int>(host)};
  }
  Places Outgoing(int64_t host) const {
    return hosts_.size() > 1 ? Places{StreamOf(host)} : Places{};
  }

  ShardLayout Whole(int i) const {
    const proto::Operand& operand = step_.operands(i);
    return {.row_bytes = BytesOf(operand.dtype()) * Product(operand.sizes())};
  }
  // The part of an all-reduce's operand that this lane takes care of.
  ShardLayout Share(int i) const {
    return Divide(Whole(i), lane_ - lanes_[0], std::ssize(lanes_));
  }

  // Where the piece that one member sends to another lies in the sender's
  // operand, and in the receiver's result.
  ShardLayout Sent(int i, Member sender, Member receiver) const {
    return PieceOf(i, from_, sender, to_, receiver);
  }
  ShardLayout Received(int i, Member sender, Member receiver) const {
    return PieceOf(i, to_, receiver, from_, sender);
  }

  // Where the shard that `other` has under `cut` lies within the shard that
  // `holder` has under `held`.
  ShardLayout PieceOf(int i, const Sharding& held, Member holder,
                      const Sharding& cut, Member other) const {
    const proto::Operand& operand = step_.operands(i);
    std::vector<int64_t> sizes;
    for (int dim = 0; dim < operand.sizes_size(); ++dim) {
      const int64_t whole =
          std::max(operand.sizes(dim), step_.results(i).sizes(dim));
      sizes.push_back(held.RangeOf(dim, whole, mesh_, IndexOf(holder)).size);
    }
    return LayoutOfShard(operand.dtype(), sizes, cut, mesh_, IndexOf(other));
  }

  const proto::Step& step_;
  const DeviceMesh mesh_;
  const AxisSet axes_;
  const int count_;  // Of operands. The results' pointers follow theirs.
  const int64_t host_, lane_;
  const std::vector<int64_t> hosts_, lanes_;  // Of the group.
  Sharding from_, to_;
};

}  // namespace

Route::Route(const proto::Step& step, const DeviceMesh& mesh, int64_t device,
             bool can_sum)
    : dtype_(step.operands(0).dtype()), combine_(CombinerFor(step)) {
  const Router router(step, mesh, device);
  switch (step.collective().kind()) {
    case proto::Collective::ALL_GATHER:
      phases_ = router.AllGather();
      break;
    case proto::Collective::REDUCE_SCATTER:
      phases_ = router.ReduceScatter();
      break;
    case proto::Collective::ALL_TO_ALL:
      phases_ = router.AllToAll();
      break;
    default:
      phases_ = router.AllReduce(can_sum);
  }
}

void Route::Run(std::span<const Move> moves, Range window,
                std::span<const Pointers> devices, Pointers slots,
                ThreadPool& pool) const {
  const int64_t width = BytesOf(dtype_);
  // Does as much of `move` from `position` on as is contiguous in all places,
  // but at most `bytes`, and returns how much that was.
  const auto advance = [&](const Move& move, int64_t position, int64_t bytes) {
    const int64_t done = position - move.range.begin;
    const auto locate = [&](const Places& places) {
      absl::InlinedVector<std::byte*, 16> addresses;
      for (const auto& [device, index, layout] : places) {
        if (device == Place::kStream) {
          addresses.push_back(slots[index] + (position - window.begin));
          continue;
        }
        const int64_t within = done % layout.row_bytes;
        bytes = std::min(bytes, layout.row_bytes - within);
        addresses.push_back(devices[device][index] +
                            layout.OffsetOf(done / layout.row_bytes) + within);
      }
      return addresses;
    };
    if (move.from.size() > 1) bytes = std::min(bytes, kBlock * width);
    if (move.to.size() > 1) bytes = std::min(bytes, kCopyRunBytes);
    const auto from = locate(move.from), to = locate(move.to);
    combine_(from, to, bytes / width);
    return bytes;
  };
  const auto run_tasks = [&](int64_t first, int64_t last) {
    const int64_t begin = window.begin + first * kTaskBytes;
    const int64_t end = window.begin + std::min(last * kTaskBytes, window.size);
    for (const Move& move : moves) {
      const int64_t stop = std::min(end, move.range.begin + move.range.size);
      for (int64_t at = std::max(begin, move.range.begin); at < stop;)
        at += advance(move, at, stop - at);
    }
  };
  if (moves.empty()) return;
  const int64_t tasks = CeilDiv(window.size, kTaskBytes);
  pool.Run(tasks, run_tasks, static_cast<int>(CeilDiv(tasks, kTasksPerThread)));
}

void Route::RunLocally(std::span<const Pointers> devices,
                       ThreadPool& pool) const {
  for (const Phase& phase : phases_) {
    Run(phase.packs, {0, phase.bytes}, devices, {}, pool);
    Run(phase.unpacks, {0, phase.bytes}, devices, {}, pool);
  }
}

}  // namespace tarry::runtime::cpu
