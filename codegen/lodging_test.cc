#include "codegen/lodging.h"

#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace tarry {
namespace {

TEST(LodgingTest, ActivationsLodgeInTheGradientsOfEarlierLayers) {
  const std::vector<ArenaBlock> activations = {
      {64, 0, 7}, {64, 1, 5}, {64, 2, 3}};
  const std::vector<ArenaBlock> gradients = {
      {64, 7, 8}, {64, 5, 8}, {64, 3, 8}};
  const auto lodgings = Lodge(activations, gradients, 64);
  EXPECT_FALSE(lodgings[0]);
  EXPECT_EQ(lodgings[1].value_or(Lodging{9}).host, 0);
  EXPECT_EQ(lodgings[2].value_or(Lodging{9}).host, 1);
}

TEST(LodgingTest, NoGuestMeetsItsHostOrAnotherGuest) {
  std::mt19937 random(1);
  const auto blocks = [&](int count, int most_bytes) {
    std::vector<ArenaBlock> result(count);
    for (ArenaBlock& block : result) {
      block.bytes = 1 + static_cast<int64_t>(random() % most_bytes);
      block.first = static_cast<int>(random() % 30);
      block.last = block.first + static_cast<int>(random() % 10);
    }
    return result;
  };
  int lodged = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const auto guests = blocks(30, 300), hosts = blocks(8, 900);
    const auto lodgings = Lodge(guests, hosts, 64);
    for (size_t i = 0; i < guests.size(); ++i) {
      const auto& own = lodgings[i];
      if (!own) continue;
      ++lodged;
      ASSERT_LT(guests[i].last, hosts[own->host].first);
      ASSERT_EQ(own->offset % 64, 0);
      ASSERT_LE(own->offset + guests[i].bytes, hosts[own->host].bytes);
      for (size_t j = 0; j < i; ++j) {
        const auto& other = lodgings[j];
        if (!other || other->host != own->host) continue;
        ASSERT_TRUE(own->offset + guests[i].bytes <= other->offset ||
                    other->offset + guests[j].bytes <= own->offset);
      }
    }
  }
  EXPECT_GT(lodged, 200);
}

}  // namespace
}  // namespace tarry
