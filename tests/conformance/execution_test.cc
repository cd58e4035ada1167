// Donation, checks, and the rule that an execution commits or changes nothing.

#include <cstdint>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/conformance/graph.h"

namespace tarry::conformance {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

constexpr int64_t kClasses = 6;
constexpr int64_t kOrigin = 17;

// Updates three donated tensors, of which only the first depends on `labels`.
std::vector<Value> TrainingStep(Graph& g, llvm::ArrayRef<Number> labels) {
  const int64_t batch = std::ssize(labels);
  const Value table = g.Random({kClasses, 8}), weight = g.Random({8, 8});
  const Value bias = g.Random(8), x = g.Random({batch, 8});
  const Value given = g.Given(batch, TypeNamed("i64"), labels);
  const Value checked = g.Create<CheckOp>(
      batch, ElementOf(given), given,
      g.Map(kLt, {given, g.Filled(given, kClasses)}), "no class {}", kOrigin);
  const Value rows = g.Reindex(checked, 0, {batch, 8});
  const std::vector<Value> results = {
      g.Scatter(Combiner::kAdd, table, x, rows, {-1, 1}),
      g.Dot(g.TransposeMatrices(x), g.Dot(x, weight, false), false),
      g.Map(kSub, {bias, g.Reduce(Combiner::kAdd, x, 0)})};
  for (auto [donor, result] : llvm::zip(g.arguments(), results)) {
    g.Donate(donor, result);
  }
  return results;
}

TEST(ExecutionTest, CommitsWhenChecksPass) {
  Graph g;
  EXPECT_TRUE(g.Conforms(TrainingStep(g, {0, 5, 2, 2, 1, 0, 4})));
}

TEST(ExecutionTest, ChangesNothingWhenACheckFails) {
  for (Mode mode : {kFused, kUnfused, kDirect}) {
    Graph g;
    const auto outcome = g.Run(TrainingStep(g, {0, 5, 2, 2, 1, 0, 42}), mode);
    ASSERT_TRUE(outcome.ok()) << outcome.status();
    const runtime::Event& event = *outcome->execution.event;
    EXPECT_EQ(event.status().code(), absl::StatusCode::kOutOfRange);
    EXPECT_THAT(event.status().message(), testing::HasSubstr("no class 42"));
    EXPECT_EQ(event.failed_check(), kOrigin);
    for (auto [array, value] : llvm::zip(outcome->arguments, g.arguments())) {
      EXPECT_TRUE(g.Holds(array, value));
    }
  }
}

TEST(ExecutionTest, DonorsAreReadBeforeTheyAreOverwritten) {
  Graph g;
  const Value a = g.Random({37, 37}), b = g.Random({37, 37});
  const Value c = g.Random({37, 37}), d = g.Random(301), e = g.Random(301);
  const std::vector<Value> results = {
      b, a, g.Map(kAdd, {c, g.TransposeMatrices(c)}),
      g.UpdateSlice(d, g.Slice(d, {{{300, 0}}}), {{{300, 1}}}),
      g.Map(kSub, {e, g.Unreduce(g.Reduce(Combiner::kMax, e, 0), 0, e)})};
  for (auto [donor, result] : llvm::zip(g.arguments(), results)) {
    g.Donate(donor, result);
  }
  EXPECT_TRUE(g.Conforms(results));
}

// On a GPU these share launches, more of them than one launch has words for.
std::vector<Value> ManyUpdates(Graph& g, Number label) {
  const Value given = g.Given(1, TypeNamed("i64"), {label});
  std::vector<Value> results = {g.Create<CheckOp>(
      1, ElementOf(given), given,
      g.Map(kLt, {given, g.Filled(given, kClasses)}), "no class {}", kOrigin)};
  Value previous;
  for (int64_t i = 0; i < 130; ++i) {
    const int64_t size = i < 4 ? 1028 : 4 * g.Draw(1, i % 16 == 0 ? 900 : 9);
    const Value weight = g.Random(size);
    // Some must read a weight before it is overwritten, or a temporary.
    const Value step = i == 1 || i == 2 ? previous
                       : i % 10 == 0 ? g.Scan(Combiner::kMax, g.Random(size), 0)
                                     : g.Random(size);
    results.push_back(g.Map(kSub, {weight, step}));
    g.Donate(weight, results.back());
    previous = weight;
  }
  return results;
}

TEST(ExecutionTest, ManySmallUpdatesCommitTogether) {
  Graph good, bad;
  EXPECT_TRUE(good.Conforms(ManyUpdates(good, 0), kFused));
  const auto outcome = bad.Run(ManyUpdates(bad, kClasses), kFused);
  ASSERT_TRUE(outcome.ok()) << outcome.status();
  EXPECT_EQ(outcome->execution.event->failed_check(), kOrigin);
  for (auto [array, value] : llvm::zip(outcome->arguments, bad.arguments())) {
    EXPECT_TRUE(bad.Holds(array, value));
  }
}

}  // namespace
}  // namespace tarry::conformance
