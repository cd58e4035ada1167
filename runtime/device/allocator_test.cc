#include "runtime/device/allocator.h"

#include <cstdint>
#include <map>
#include <memory>

#include "gtest/gtest.h"

namespace tarry::runtime {
namespace {

constexpr int64_t kMegabyte = 1 << 20;

struct Usage {
  int64_t capacity = 1 << 30;
  int64_t held = 0;
  int allocations = 0;
};

// Keeps the books, and claims out one byte for each block.
class FakeMemory final : public MemorySource {
 public:
  explicit FakeMemory(Usage& usage) : usage_(usage) {}

  std::byte* Allocate(int64_t bytes) override {
    if (usage_.held + bytes > usage_.capacity) return nullptr;
    usage_.held += bytes;
    ++usage_.allocations;
    return sizes_.emplace(new std::byte, bytes).first->first;
  }

  void Free(std::byte* block) override {
    usage_.held -= sizes_.extract(block).mapped();
    delete block;
  }

 private:
  Usage& usage_;
  std::map<std::byte*, int64_t> sizes_;
};

std::shared_ptr<Allocator> MakeAllocator(Usage& usage) {
  return std::make_shared<Allocator>("fake",
                                     std::make_unique<FakeMemory>(usage));
}

TEST(AllocatorTest, ReusesBlocks) {
  Usage usage;
  const auto allocator = MakeAllocator(usage);
  for (int64_t bytes = 1000; bytes < 1020; ++bytes) {
    EXPECT_TRUE(allocator->Allocate(bytes).ok());
  }
  EXPECT_TRUE(allocator->Allocate(10, Allocator::Lifetime::kBrief).ok());
  EXPECT_EQ(usage.allocations, 1);
  EXPECT_EQ(allocator->peak_bytes(), 1019);
}

TEST(AllocatorTest, BoundsItsCache) {
  Usage usage;
  const auto allocator = MakeAllocator(usage);
  for (int64_t size = 1; size <= 64; ++size) {
    EXPECT_TRUE(allocator->Allocate(size * kMegabyte).ok());
  }
  EXPECT_LE(usage.held, (2 * 64 + 16) * kMegabyte);
  allocator->SetCacheLimit(kMegabyte);
  EXPECT_TRUE(allocator->Allocate(kMegabyte).ok());
  EXPECT_EQ(usage.held, kMegabyte);
}

TEST(AllocatorTest, EmptiesItsCacheBeforeItGivesUp) {
  Usage usage{.capacity = 3 * kMegabyte};
  const auto allocator = MakeAllocator(usage);
  EXPECT_TRUE(allocator->Allocate(kMegabyte).ok());
  const auto all = allocator->Allocate(3 * kMegabyte);
  EXPECT_TRUE(all.ok());
  EXPECT_TRUE(absl::IsResourceExhausted(allocator->Allocate(1).status()));
}

TEST(AllocatorTest, TakesAndReusesABlockThatCannotBeRoundedUp) {
  Usage usage{.capacity = 33 * kMegabyte};
  const auto allocator = MakeAllocator(usage);
  for (int turn = 0; turn < 3; ++turn) {
    EXPECT_TRUE(allocator->Allocate(33 * kMegabyte - 1).ok());
  }
  EXPECT_EQ(usage.allocations, 1);
}

TEST(AllocatorTest, BuffersOutliveIt) {
  Usage usage;
  Buffer buffer = *MakeAllocator(usage)->Allocate(0);
  EXPECT_NE(buffer, nullptr);
  EXPECT_GT(usage.held, 0);
  buffer.reset();
  EXPECT_EQ(usage.held, 0);
}

}  // namespace
}  // namespace tarry::runtime
