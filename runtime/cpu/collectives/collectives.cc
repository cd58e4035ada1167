#include "runtime/cpu/collectives/collectives.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "runtime/cpu/collectives/combine.h"
#include "support/math.h"
#include "support/sharding.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

constexpr int64_t kBlocksPerThread = 16;
using PointerList = absl::InlinedVector<std::byte*, 8>;

struct Block {
  size_t part;
  int64_t count;
  int64_t offset;         // In bytes, in its part.
  int64_t packed_offset;  // In bytes, with all parts back to back.

  // The block's address on each device. `first` is the index of the first
  // operand, or of the first result, among a device's pointers.
  PointerList In(std::span<const Pointers> devices, size_t first) const {
    PointerList places;
    for (Pointers pointers : devices)
      places.push_back(pointers[first + part] + offset);
    return places;
  }
};

// The elements of an all-reduce, which the devices divide among them.
class Blocks {
 public:
  explicit Blocks(const proto::Step& reduce) {
    const int64_t width = BytesOf(reduce.operands(0).dtype());
    for (int part = 0; part < reduce.operands_size(); ++part) {
      const int64_t count = Product(reduce.operands(part).sizes());
      for (int64_t begin = 0; begin < count; begin += kBlock) {
        blocks_.emplace_back(part, std::min(kBlock, count - begin),
                             begin * width, bytes_ + begin * width);
      }
      bytes_ += count * width;
    }
  }

  int64_t bytes() const { return bytes_; }

  // Calls `body` on each block of share number `index` out of `count` shares.
  void ForEach(int64_t index, int64_t count, ThreadPool& pool,
               absl::FunctionRef<void(const Block&)> body) const {
    const Range own = ShardRange(std::ssize(blocks_), 1, index, count);
    pool.Run(
        own.size,
        [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) body(blocks_[own.begin + i]);
        },
        static_cast<int>(CeilDiv(own.size, kBlocksPerThread)));
  }

 private:
  std::vector<Block> blocks_;
  int64_t bytes_ = 0;
};

bool NetworkCanCombine(const proto::Step& reduce) {
  const DType dtype = reduce.operands(0).dtype();
  return reduce.collective().combiner() == proto::Collective::ADD &&
         BytesOf(dtype) >= 4;
}

}  // namespace

Thunk Collectives::Prepare(const proto::Step& step, int device,
                           ThreadPool& pool) {
  const bool is_remote = mesh_ && AxisSet(step.collective().axes())[kHostAxis];
  if (step.collective().kind() != proto::Collective::ALL_REDUCE) {
    return is_remote ? SendPiecesRemotely(step, device)
                     : SendPiecesLocally(step, device);
  }
  return is_remote ? AllReduceRemotely(step, device, pool)
                   : AllReduceLocally(step, device, pool);
}

Range Collectives::LocalGroup(const proto::Step& step, int device) const {
  return AxisSet(step.collective().axes())[kDeviceAxis]
             ? Range{0, device_count()}
             : Range{device, 1};
}

void Collectives::Exchange(int device, Pointers pointers,
                           absl::FunctionRef<void()> body) {
  pointers_[device] = pointers;
  rendezvous_.Meet();
  body();
  rendezvous_.Meet();
}

std::shared_ptr<Transfer> Collectives::Stage(
    int device, Pointers pointers, int64_t slots, int64_t bytes,
    absl::FunctionRef<void(Transfer&)> body) {
  slot_bytes_[device] = bytes;
  rendezvous_.Meet();
  if (const int64_t most = device == 0 ? std::ranges::max(slot_bytes_) : 0) {
    transfer_ = std::make_shared<Transfer>(
        *mesh_, staging_->Allocate(slots * most), most);
  }
  std::shared_ptr<Transfer> transfer;
  Exchange(device, pointers, [&] {
    transfer = transfer_;
    if (transfer && transfer->has_staging()) body(*transfer);
  });
  if (device == 0) transfer_.reset();
  return transfer;
}

Thunk Collectives::AllReduceLocally(const proto::Step& step, int device,
                                    ThreadPool& pool) {
  return {[this, device, &pool, group = LocalGroup(step, device),
           parts = step.operands_size(), blocks = Blocks(step),
           combine = CombinerFor(step)](Pointers pointers, std::byte*) {
    const auto members = std::span(pointers_).subspan(group.begin, group.size);
    Exchange(device, pointers, [&] {
      blocks.ForEach(device - group.begin, group.size, pool,
                     [&](const Block& block) {
                       combine(block.In(members, 0), block.In(members, parts),
                               block.count);
                     });
    });
    return absl::OkStatus();
  }};
}

// Each local group combines its operands into one slot, which the network sums
// or gathers. Each device then fetches the result by itself, so that they need
// not join at the same point.
Thunk Collectives::AllReduceRemotely(const proto::Step& step, int device,
                                     ThreadPool& pool) {
  const auto blocks = std::make_shared<const Blocks>(step);
  const Range group = LocalGroup(step, device);
  const int64_t groups = device_count() / group.size;
  // Groups may differ in size, but must all choose the same algorithm.
  const bool sums =
      NetworkCanCombine(step) &&
      (groups > 1 || blocks->bytes() * mesh_->count() > kSmallGatherBytes);
  const int terms = sums ? 1 : mesh_->count();
  const int64_t own_slot = (sums ? 0 : mesh_->index() * groups) + group.begin;
  const BlockCombiner combine = CombinerFor(step);
  const auto in_flight = std::make_shared<std::shared_ptr<Transfer>>();

  const auto start = [=, this, &pool, dtype = step.operands(0).dtype()](
                         Pointers pointers, std::byte*) {
    const auto members = std::span(pointers_).subspan(group.begin, group.size);
    const auto pack = [&](Transfer& transfer) {
      if (device == group.begin) transfer.Pad(own_slot, blocks->bytes());
      blocks->ForEach(
          device - group.begin, group.size, pool, [&](const Block& block) {
            combine(block.In(members, 0),
                    {{transfer.slot(own_slot) + block.packed_offset}},
                    block.count);
          });
    };
    const auto& transfer = *in_flight =
        Stage(device, pointers, terms * groups, blocks->bytes(), pack);
    if (!transfer) return absl::OkStatus();
    transfer->Start([&] {
      const int64_t bytes = groups * transfer->slot_bytes();
      return sums ? network_->Sum(transfer->slot(0), bytes / BytesOf(dtype),
                                  dtype)
                  : network_->Gather(transfer->slot(0), bytes);
    });
    return absl::OkStatus();
  };
  const auto join = [=, &pool, parts = step.operands_size()](Pointers pointers,
                                                             std::byte*) {
    const std::shared_ptr<Transfer> transfer = std::move(*in_flight);
    if (!transfer) return absl::OkStatus();
    RETURN_IF_ERROR(transfer->Await());
    blocks->ForEach(0, 1, pool, [&](const Block& block) {
      PointerList from(terms);
      for (int term = 0; term < terms; ++term) {
        from[term] =
            transfer->slot(term * groups + group.begin) + block.packed_offset;
      }
      combine(from, block.In({&pointers, 1}, parts), block.count);
    });
    return absl::OkStatus();
  };
  return {.run = start, .join = join};
}

}  // namespace tarry::runtime::cpu
