#include "codegen/memory/outputs.h"

#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace tarry {
namespace {

TEST(LodgingTest, ActivationsLodgeInTheGradientsOfEarlierLayers) {
  const std::vector<LiveRange> activations = {
      {64, 0, 7}, {64, 1, 5}, {64, 2, 3}};
  const std::vector<LiveRange> gradients = {{64, 7, 8}, {64, 5, 8}, {64, 3, 8}};
  const auto slots = PlaceInOutputs(activations, gradients, 64);
  EXPECT_FALSE(slots[0]);
  EXPECT_EQ(slots[1].value_or(OutputSlot{9}).output, 0);
  EXPECT_EQ(slots[2].value_or(OutputSlot{9}).output, 1);
}

TEST(LodgingTest, NoGuestMeetsItsHostOrAnotherGuest) {
  std::mt19937 random(1);
  const auto blocks = [&](int count, int most_bytes) {
    std::vector<LiveRange> result(count);
    for (LiveRange& block : result) {
      block.bytes = 1 + static_cast<int64_t>(random() % most_bytes);
      block.first = static_cast<int>(random() % 30);
      block.last = block.first + static_cast<int>(random() % 10);
    }
    return result;
  };
  int lodged = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const auto temporaries = blocks(30, 300), outputs = blocks(8, 900);
    const auto slots = PlaceInOutputs(temporaries, outputs, 64);
    for (size_t i = 0; i < temporaries.size(); ++i) {
      const auto& own = slots[i];
      if (!own) continue;
      ++lodged;
      ASSERT_LT(temporaries[i].last, outputs[own->output].first);
      ASSERT_EQ(own->offset % 64, 0);
      ASSERT_LE(own->offset + temporaries[i].bytes, outputs[own->output].bytes);
      for (size_t j = 0; j < i; ++j) {
        const auto& other = slots[j];
        if (!other || other->output != own->output) continue;
        ASSERT_TRUE(own->offset + temporaries[i].bytes <= other->offset ||
                    other->offset + temporaries[j].bytes <= own->offset);
      }
    }
  }
  EXPECT_GT(lodged, 200);
}

}  // namespace
}  // namespace tarry
