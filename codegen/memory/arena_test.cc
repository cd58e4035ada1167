#include "codegen/memory/arena.h"

#include <algorithm>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "support/math.h"

namespace tarry {
namespace {

TEST(ArenaTest, RandomBlocksNeverOverlapAndWasteLittle) {
  constexpr int kTimes = 100;
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    std::vector<LiveRange> blocks(150);
    std::vector<int64_t> live(kTimes);
    for (LiveRange& block : blocks) {
      block.bytes = static_cast<int64_t>(random() % (1 << random() % 16));
      block.first = static_cast<int>(random() % kTimes);
      block.last =
          std::min(kTimes - 1, block.first + static_cast<int>(random() % 30));
      for (int time = block.first; time <= block.last; ++time) {
        live[time] += RoundUp(block.bytes, 64);
      }
    }
    const ArenaLayout layout = *PackArena(blocks, 64);
    EXPECT_LE(layout.bytes, std::ranges::max(live) * 5 / 4);
    for (size_t a = 0; a < blocks.size(); ++a) {
      const int64_t end = layout.offsets[a] + blocks[a].bytes;
      ASSERT_EQ(layout.offsets[a] % 64, 0);
      ASSERT_LE(end, layout.bytes);
      for (size_t b = 0; b < a; ++b) {
        ASSERT_TRUE(blocks[a].last < blocks[b].first ||
                    blocks[b].last < blocks[a].first ||
                    end <= layout.offsets[b] ||
                    layout.offsets[b] + blocks[b].bytes <= layout.offsets[a]);
      }
    }
  }
}

TEST(ArenaTest, PacksALongBackwardPassExactly) {
  constexpr int kLayers = 10000;
  std::vector<LiveRange> blocks;
  int64_t total = 0;
  for (int layer = 0; layer < kLayers; ++layer) {
    blocks.push_back({256 << layer % 5, layer, 2 * kLayers - layer});
    total += blocks.back().bytes;
  }
  EXPECT_EQ(PackArena(blocks, 256)->bytes, total);
}

TEST(ArenaTest, OverflowIsAnError) {
  const std::vector<LiveRange> blocks(9, {.bytes = int64_t{1} << 60});
  EXPECT_TRUE(absl::IsResourceExhausted(PackArena(blocks, 64).status()));
}

}  // namespace
}  // namespace tarry
