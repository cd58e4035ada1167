#include "runtime/cpu/collectives.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "runtime/cpu/combine.h"
#include "runtime/region.h"
#include "support/math.h"
#include "support/placement.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

constexpr int64_t kBlocksPerThread = 16;
// Up to here a gather, which takes half the hops of a sum, is the faster.
constexpr int64_t kSmallGatherBytes = 128 << 10;

using PointerList = absl::InlinedVector<std::byte*, 8>;

struct Block {
  size_t part;
  int64_t count;
  int64_t offset;         // In bytes, in its part.
  int64_t packed_offset;  // The same, with all parts back to back.

  PointerList Inputs(std::span<const Pointers> devices) const {
    return Ends(devices, 0);
  }
  PointerList Outputs(std::span<const Pointers> devices) const {
    return Ends(devices, 1);
  }

 private:
  PointerList Ends(std::span<const Pointers> devices, size_t which) const {
    PointerList ends;
    for (Pointers pointers : devices) {
      ends.push_back(pointers[2 * part + which] + offset);
    }
    return ends;
  }
};

// The elements of an all-reduce, which the devices divide among them.
class Blocks {
 public:
  explicit Blocks(const proto::AllReduce& reduce) {
    const int64_t width = ElementBytes(reduce.dtype());
    for (int part = 0; part < reduce.parts_size(); ++part) {
      const int64_t count = reduce.parts(part).count();
      for (int64_t begin = 0; begin < count; begin += kBlock) {
        blocks_.emplace_back(part, std::min(kBlock, count - begin),
                             begin * width, bytes_ + begin * width);
      }
      bytes_ += count * width;
    }
  }

  int64_t bytes() const { return bytes_; }

  void ForEach(int device, int device_count, ThreadPool& pool,
               absl::FunctionRef<void(const Block&)> body) const {
    const Range own = ShardRange(std::ssize(blocks_), 1, device, device_count);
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

bool NetworkCanCombine(const proto::AllReduce& reduce) {
  const proto::DType dtype = reduce.dtype();
  return reduce.combiner() == proto::AllReduce::ADD &&
         (dtype == proto::I32 || dtype == proto::I64 || dtype == proto::F32 ||
          dtype == proto::F64);
}

std::vector<Region> RegionsOf(const proto::Tensor& tensor, int device_count) {
  std::vector<Region> regions;
  regions.reserve(device_count);
  for (int i = 0; i < device_count; ++i) {
    regions.push_back(ShardRegion(tensor, i, device_count));
  }
  return regions;
}

}  // namespace

void Collectives::Exchange(int device, Pointers pointers,
                           absl::FunctionRef<void()> body) {
  pointers_[device] = pointers;
  rendezvous_.Meet();
  body();
  rendezvous_.Meet();
}

std::shared_ptr<Transfer> Collectives::Stage(
    int device, Pointers pointers, int64_t bytes,
    absl::FunctionRef<void(std::byte*)> body) {
  if (device == 0) {
    transfer_ = std::make_shared<Transfer>(*mesh_, staging_->Allocate(bytes));
  }
  std::shared_ptr<Transfer> transfer;
  Exchange(device, pointers, [&] {
    transfer = transfer_;
    if (transfer->staging() != nullptr) body(transfer->staging());
  });
  if (device == 0) transfer_.reset();
  return transfer;
}

Routine Collectives::Prepare(const proto::AllReduce& reduce, int device,
                             ThreadPool& pool) {
  if (mesh_) return PrepareRemote(reduce, device, pool);
  return {[this, device, &pool, blocks = Blocks(reduce),
           combine = CombinerFor(reduce)](Pointers pointers, std::byte*) {
    Exchange(device, pointers, [&] {
      blocks.ForEach(device, device_count(), pool, [&](const Block& block) {
        combine(block.Inputs(pointers_), block.Outputs(pointers_), block.count);
      });
    });
    return absl::OkStatus();
  }};
}

// The devices of a process combine their operands into one, which the network
// sums or gathers. Each then fetches the result by itself, so that they need
// not join at the same point.
Routine Collectives::PrepareRemote(const proto::AllReduce& reduce, int device,
                                   ThreadPool& pool) {
  const auto blocks = std::make_shared<const Blocks>(reduce);
  const int64_t bytes = blocks->bytes();
  if (bytes == 0)
    return {[](Pointers, std::byte*) { return absl::OkStatus(); }};
  const bool sums =
      NetworkCanCombine(reduce) && bytes * mesh_->count() > kSmallGatherBytes;
  const int slots = sums ? 1 : mesh_->count();
  const int64_t own_slot = sums ? 0 : mesh_->index() * bytes;
  const BlockCombiner combine = CombinerFor(reduce);
  const auto under_way = std::make_shared<std::shared_ptr<Transfer>>();

  const auto start = [=, this, &pool, dtype = reduce.dtype()](Pointers pointers,
                                                              std::byte*) {
    const auto pack = [&](std::byte* staging) {
      blocks->ForEach(device, device_count(), pool, [&](const Block& block) {
        combine(block.Inputs(pointers_),
                {{staging + own_slot + block.packed_offset}}, block.count);
      });
    };
    Transfer& transfer =
        *(*under_way = Stage(device, pointers, slots * bytes, pack));
    transfer.Start([&] {
      return sums ? network_->Sum(transfer.staging(),
                                  bytes / ElementBytes(dtype), dtype)
                  : network_->Gather(transfer.staging(), bytes);
    });
    return absl::OkStatus();
  };
  const auto join = [=, &pool](Pointers pointers, std::byte*) {
    const std::shared_ptr<Transfer> transfer = std::move(*under_way);
    if (!transfer) return absl::OkStatus();
    RETURN_IF_ERROR(transfer->Await());
    blocks->ForEach(0, 1, pool, [&](const Block& block) {
      PointerList terms(slots);
      for (int slot = 0; slot < slots; ++slot) {
        terms[slot] = transfer->staging() + slot * bytes + block.packed_offset;
      }
      combine(terms, block.Outputs({&pointers, 1}), block.count);
    });
    return absl::OkStatus();
  };
  return {.run = start, .join = join};
}

Routine Collectives::Prepare(const proto::AllGather& gather, int device) {
  if (mesh_) return PrepareRemote(gather, device);
  return {[this, device, regions = RegionsOf(gather.tensor(), device_count())](
              Pointers pointers, std::byte*) {
    Exchange(device, pointers, [&] {
      for (int i = 0; i < device_count(); ++i) {
        regions[i].Insert(pointers_[i][0], pointers[1]);
      }
    });
    return absl::OkStatus();
  }};
}

// Every shard travels in a slot of the size of the first, which is the largest.
Routine Collectives::PrepareRemote(const proto::AllGather& gather, int device) {
  const int total = device_count() * mesh_->count();
  const int own = mesh_->index() * device_count() + device;
  return {[=, this, regions = RegionsOf(gather.tensor(), total)](
              Pointers pointers, std::byte*) {
    const int64_t slot = regions[0].bytes();
    if (slot == 0) return absl::OkStatus();
    const std::shared_ptr<Transfer> transfer =
        Stage(device, pointers, total * slot, [&](std::byte* staging) {
          const int64_t bytes = regions[own].bytes();
          std::fill_n(std::copy_n(pointers[0], bytes, staging + own * slot),
                      slot - bytes, std::byte{0});
        });
    transfer->Start([&] {
      return network_->Gather(transfer->staging(), device_count() * slot);
    });
    RETURN_IF_ERROR(transfer->Await());
    for (int i = 0; i < total; ++i) {
      regions[i].Insert(transfer->staging() + i * slot, pointers[1]);
    }
    return absl::OkStatus();
  }};
}

}  // namespace tarry::runtime::cpu
