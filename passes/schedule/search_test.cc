#include "passes/schedule/search.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::remat {
namespace {

constexpr int64_t kBytes = 1000;

// Builds a dataflow of ops with one recipe each.
struct Builder {
  ValueId Op(llvm::ArrayRef<ValueId> inputs, int64_t nanoseconds = 1,
             int64_t bytes = kBytes) {
    const auto value = static_cast<ValueId>(dataflow.values.size());
    dataflow.values.push_back({.bytes = bytes, .whole = dataflow.op_count++});
    dataflow.recipes.push_back({.inputs = {inputs.begin(), inputs.end()},
                                .outputs = {value},
                                .nanoseconds = nanoseconds});
    return value;
  }

  ValueId Pinned(llvm::ArrayRef<ValueId> inputs, int64_t bytes = kBytes) {
    const ValueId value = Op(inputs, 1, bytes);
    dataflow.values[value].whole = kNone;
    dataflow.recipes.back().pinned = true;
    return value;
  }

  // Reads `forward` in reverse.
  void Backward(llvm::ArrayRef<ValueId> forward) {
    ValueId gradient = Pinned(forward.back());
    for (const ValueId value : llvm::reverse(forward))
      gradient = Pinned({gradient, value});
  }

  Dataflow dataflow;
};

Dataflow Chain(int length) {
  Builder b;
  std::vector<ValueId> states = {b.Op({})};
  while (std::ssize(states) < length) states.push_back(b.Op(states.back()));
  b.Backward(states);
  return b.dataflow;
}

// Checks that `sequence` may run, and counts its live bytes the plain way.
int64_t CheckedPeak(const Dataflow& dataflow, const Sequence& sequence) {
  std::vector<int64_t> live(sequence.recipes.size());
  std::vector<int> last_access(dataflow.values.size(), kNone);
  std::vector<RecipeId> pinned;
  for (int time = 0; time < std::ssize(live); ++time) {
    const Recipe& recipe = dataflow.recipes[sequence.recipes[time]];
    EXPECT_TRUE(pinned.empty() || pinned.back() < recipe.deadline);
    if (recipe.pinned) pinned.push_back(sequence.recipes[time]);
    for (const ValueId input : recipe.inputs) {
      EXPECT_NE(last_access[input], kNone);
      for (int& last = last_access[input]; last < time;)
        live[++last] += dataflow.values[input].bytes;
    }
    for (const ValueId output : recipe.outputs) {
      last_access[output] = time;
      live[time] += dataflow.values[output].bytes;
    }
  }
  EXPECT_TRUE(llvm::equal(
      pinned,
      llvm::make_filter_range(llvm::seq(dataflow.op_count), [&](int op) {
        return dataflow.recipes[op].pinned;
      })));
  EXPECT_EQ(sequence.peak_bytes, std::ranges::max(live));
  return std::ranges::max(live);
}

TEST(SearchTest, ChangesNothingThatFits) {
  const Dataflow chain = Chain(10);
  const Sequence original = OriginalSequence(chain);
  EXPECT_EQ(CheckedPeak(chain, original), 12 * kBytes);
  EXPECT_EQ(Search(chain, 12 * kBytes).recipes, original.recipes);
}

TEST(SearchTest, ItsResultDoesNotDependOnEarlierSearches) {
  Dataflow chain = Chain(100);
  const Sequence first = Search(chain, 50 * kBytes);
  const Sequence second = Search(chain, 50 * kBytes);
  EXPECT_EQ(second.recipes, first.recipes);
  EXPECT_EQ(second.effort, first.effort);
  for (Temporary& value : chain.values) value.bytes *= 2;
  EXPECT_LE(CheckedPeak(chain, Search(chain, 50 * kBytes)), 50 * kBytes);
}

TEST(SearchTest, RecomputesTheCheapestValuesAndNoMore) {
  Builder b;
  std::vector<ValueId> values;
  for (const int64_t cost : {5, 1, 9, 2, 7, 3, 8, 6})
    values.push_back(b.Op({}, cost));
  b.Backward(values);
  // Each is needed at once too, so none can just be postponed.
  b.dataflow.recipes[8].inputs.assign(values.begin(), values.end());
  b.dataflow.values[8].bytes = 1;
  b.dataflow.recipes[9].scratch_bytes = 3 * kBytes;
  const int64_t peak = OriginalSequence(b.dataflow).peak_bytes;
  EXPECT_EQ(Search(b.dataflow, peak - kBytes).added_nanoseconds, 1);
  EXPECT_EQ(Search(b.dataflow, peak - 3 * kBytes).added_nanoseconds, 1 + 2 + 3);
}

TEST(SearchTest, AChainRunsAtMostTwiceInTheSquareRootOfItsMemory) {
  const Dataflow chain = Chain(1000);
  const Sequence sequence = Search(chain, 50 * kBytes);
  EXPECT_LE(CheckedPeak(chain, sequence), 50 * kBytes);
  EXPECT_LT(sequence.added_nanoseconds, 1000);
}

TEST(SearchTest, AChainFitsInLessThanTheSquareRootOfItsMemory) {
  const Dataflow chain = Chain(200);
  const Sequence sequence = Search(chain, 16 * kBytes);
  EXPECT_LE(CheckedPeak(chain, sequence), 16 * kBytes);
  EXPECT_LT(sequence.added_nanoseconds, 4 * 200);
}

TEST(SearchTest, HandlesTwentyThousandOps) {
  const Dataflow chain = Chain(10'000);
  EXPECT_LE(Search(chain, 2500 * kBytes).peak_bytes, 2500 * kBytes);
}

TEST(SearchTest, SegmentsThatStartFromArgumentsAreMovedAtNoCost) {
  Builder b;
  std::vector<ValueId> states;
  states.reserve(40);
  for (int i = 0; i < 40; ++i)
    states.push_back(i % 4 == 0 ? b.Op({}, 1 + i)
                                : b.Op(states.back(), 50 - i));
  b.Backward(states);
  const Sequence sequence = Search(b.dataflow, 6 * kBytes);
  EXPECT_LE(CheckedPeak(b.dataflow, sequence), 6 * kBytes);
  EXPECT_EQ(sequence.added_nanoseconds, 0);
}

TEST(SearchTest, WithNoRoomAtAllItGivesASmallSequence) {
  const Dataflow chain = Chain(100);
  EXPECT_LE(CheckedPeak(chain, Search(chain, 0)), 14 * kBytes);
}

// Each op reads a few recent values, and the backward pass reads most.
Dataflow RandomTrainingStep(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](size_t n) { return static_cast<int>(random() % n); };
  Builder b;
  std::vector<ValueId> values = {b.Op({})}, saved = values;
  for (int left = 20 + below(80); left > 0; --left) {
    llvm::SmallVector<ValueId> inputs = {values.back()};
    if (const ValueId other =
            values.rbegin()[below(std::min<size_t>(values.size(), 8))];
        other != inputs[0]) {
      inputs.push_back(other);
    }
    const int64_t bytes = kBytes << below(4);
    values.push_back(below(16) == 0 ? b.Pinned(inputs, bytes)
                                    : b.Op(inputs, 1 + below(100), bytes));
    if (below(4) != 0) saved.push_back(values.back());
  }
  saved.push_back(b.Op(values.back()));
  const int forward_ops = b.dataflow.op_count;
  b.Backward(saved);
  for (int op = 0; op < forward_ops; ++op) {
    if (below(8) == 0) {
      b.dataflow.recipes[op].deadline =
          forward_ops + below(b.dataflow.op_count - forward_ops);
    }
  }
  return b.dataflow;
}

TEST(SearchTest, RandomStepsFitInHalfTheirMemory) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    const Dataflow step = RandomTrainingStep(seed);
    const int64_t peak = OriginalSequence(step).peak_bytes;
    const int64_t smallest = CheckedPeak(step, Search(step, 0));
    const int64_t limit = std::max(peak / 2, smallest + smallest / 4);
    EXPECT_LT(smallest, peak);
    EXPECT_LE(CheckedPeak(step, Search(step, limit)), limit);
  }
}

}  // namespace
}  // namespace tarry::remat
