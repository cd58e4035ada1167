#include "runtime/cpu/collectives.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "runtime/region.h"
#include "support/math.h"
#include "support/placement.h"

namespace tarry::runtime::cpu {
namespace {

// Elements that are combined at once; their sums stay in the first-level cache.
constexpr int64_t kBlock = 1024;
constexpr int64_t kBlocksPerThread = 16;

// The 16-bit floats are combined as floats, and rounded once to nearest even.
struct BFloat16 {
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits =
        std::isnan(value) ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
  uint16_t bits;
};

// By hand, since _Float16 would need a recent libgcc at run time.
struct Half {
  explicit Half(float value) {
    const float size = std::abs(value);
    const auto wide = std::bit_cast<uint32_t>(size);
    if (!(size < 0x1p16f)) {
      bits = std::isnan(value) ? 0x7e00 : 0x7c00;
    } else if (size < 0x1p-14f) {
      bits = static_cast<uint16_t>(std::lrint(size * 0x1p24f));
    } else {
      bits = (wide - (112 << 23) + 0xfff + (wide >> 13 & 1)) >> 13;
    }
    if (std::signbit(value)) bits |= 0x8000;
  }
  explicit operator float() const {
    const uint32_t shifted = uint32_t{bits} << 17 >> 4;
    const float size = (bits & 0x7c00) == 0x7c00
                           ? std::bit_cast<float>(shifted | 0x7f800000)
                           : std::bit_cast<float>(shifted) * 0x1p112f;
    return (bits & 0x8000) != 0 ? -size : size;
  }
  uint16_t bits;
};

template <proto::AllReduce::Combiner kCombiner, typename T>
T Combine(T a, T b) {
  // Unsigned arithmetic wraps.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (kCombiner) {
    case proto::AllReduce::ADD:
      return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
    case proto::AllReduce::MUL:
      return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
    case proto::AllReduce::MIN:
      return a <= b || a != a ? a : b;
    default:
      return a >= b || a != a ? a : b;
  }
}

// Combines `count` elements from `begin` on of one part, over all devices.
using BlockReducer = void (*)(std::span<const Pointers> devices, size_t part,
                              int64_t begin, int64_t count);

template <typename T, typename Sum, proto::AllReduce::Combiner kCombiner>
void ReduceBlock(std::span<const Pointers> devices, size_t part, int64_t begin,
                 int64_t count) {
  const auto elements = [&](Pointers pointers, size_t which) {
    return reinterpret_cast<T*>(pointers[2 * part + which]) + begin;
  };
  Sum sums[kBlock];
  const T* first = elements(devices[0], 0);
  for (int64_t i = 0; i < count; ++i) sums[i] = static_cast<Sum>(first[i]);
  for (Pointers pointers : devices.subspan(1)) {
    const T* from = elements(pointers, 0);
    for (int64_t i = 0; i < count; ++i) {
      sums[i] = Combine<kCombiner>(sums[i], static_cast<Sum>(from[i]));
    }
  }
  for (Pointers pointers : devices) {
    T* to = elements(pointers, 1);
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(sums[i]);
  }
}

template <typename T, typename Sum = T>
BlockReducer ReducerFor(proto::AllReduce::Combiner combiner) {
  constexpr BlockReducer kReducers[] = {
      ReduceBlock<T, Sum, proto::AllReduce::ADD>,
      ReduceBlock<T, Sum, proto::AllReduce::MUL>,
      ReduceBlock<T, Sum, proto::AllReduce::MIN>,
      ReduceBlock<T, Sum, proto::AllReduce::MAX>};
  return kReducers[combiner];
}

BlockReducer ReducerFor(const proto::AllReduce& reduce) {
  const proto::AllReduce::Combiner combiner = EffectiveCombiner(reduce);
  switch (reduce.dtype()) {
    case proto::I8:
      return ReducerFor<int8_t>(combiner);
    case proto::I16:
      return ReducerFor<int16_t>(combiner);
    case proto::I32:
      return ReducerFor<int32_t>(combiner);
    case proto::I64:
      return ReducerFor<int64_t>(combiner);
    case proto::F16:
      return ReducerFor<Half, float>(combiner);
    case proto::BF16:
      return ReducerFor<BFloat16, float>(combiner);
    case proto::F32:
      return ReducerFor<float>(combiner);
    case proto::F64:
      return ReducerFor<double>(combiner);
    default:
      return ReducerFor<uint8_t>(combiner);
  }
}

}  // namespace

absl::Status Collectives::Exchange(int device, Pointers pointers,
                                   absl::FunctionRef<void()> body) {
  pointers_[device] = pointers;
  rendezvous_.Meet();
  body();
  rendezvous_.Meet();
  return absl::OkStatus();
}

Routine Collectives::Prepare(const proto::AllReduce& reduce, int device,
                             ThreadPool& pool) {
  struct Block {
    size_t part;
    int64_t begin;
    int64_t count;
  };
  std::vector<Block> all;
  for (int part = 0; part < reduce.parts_size(); ++part) {
    const int64_t count = reduce.parts(part).count();
    for (int64_t begin = 0; begin < count; begin += kBlock) {
      all.emplace_back(part, begin, std::min(kBlock, count - begin));
    }
  }
  const Range own = ShardRange(std::ssize(all), 1, device, device_count());
  std::vector<Block> blocks(all.begin() + own.begin,
                            all.begin() + own.begin + own.size);
  const auto threads = static_cast<int>(CeilDiv(own.size, kBlocksPerThread));

  return {[this, device, &pool, threads, blocks = std::move(blocks),
           reducer = ReducerFor(reduce)](Pointers pointers, std::byte*) {
    const auto reduce_blocks = [&](int64_t begin, int64_t end) {
      for (const Block& block : std::span(blocks).first(end).subspan(begin)) {
        reducer(pointers_, block.part, block.begin, block.count);
      }
    };
    return Exchange(device, pointers, [&] {
      pool.Run(std::ssize(blocks), reduce_blocks, threads);
    });
  }};
}

Routine Collectives::Prepare(const proto::AllGather& gather, int device) {
  std::vector<Region> regions;
  regions.reserve(device_count());
  for (int i = 0; i < device_count(); ++i) {
    regions.push_back(ShardRegion(gather.tensor(), i, device_count()));
  }
  return {[this, device, regions = std::move(regions)](Pointers pointers,
                                                       std::byte*) {
    return Exchange(device, pointers, [&] {
      for (int i = 0; i < device_count(); ++i) {
        regions[i].Insert(pointers_[i][0], pointers[1]);
      }
    });
  }};
}

}  // namespace tarry::runtime::cpu
