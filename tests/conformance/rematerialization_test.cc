// Seeded random training steps give the same bits with and without a budget.

#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "tests/conformance/graph.h"

namespace tarry::conformance {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

constexpr int64_t kRows = 48, kWidth = 32, kLayers = 10;

// A step that keeps its values bounded. `earlier` has the same shape as `x`.
Value AnyActivation(Graph& g, Value x, Value earlier) {
  switch (g.Draw(0, 5)) {
    case 0:
      return g.Softmax(x, 1);
    case 1:
      return g.Normalize(g.Map(kAdd, {x, earlier}), g.Draw(0, 1));
    case 2:
      return g.Map(kTanh, g.Scan(Combiner::kAdd, x, 1));
    case 3: {
      const Value most = g.Unreduce(g.Reduce(Combiner::kMax, x, 1), 1, x);
      return g.Map(kSelect, {g.Map(kEq, {x, most}), earlier, g.Map(kTanh, x)});
    }
    case 4:
      return g.Convert(g.Convert(g.Map(kTanh, x), TypeNamed("bf16")),
                       ElementOf(x));
    default:
      return g.Map(kMul, {g.Map(kTanh, x), earlier});
  }
}

// The backward pass reads the values of the forward pass in reverse, and
// updates each weight in place as soon as it can.
std::vector<Value> RandomTrainingStep(Graph& g) {
  std::vector<Value> weights, products, inputs = {g.Random({kRows, kWidth})};
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    weights.push_back(g.Random({kWidth, kWidth}));
    products.push_back(g.Dot(inputs.back(), weights.back(), false));
    inputs.push_back(
        AnyActivation(g, products.back(), inputs[g.Draw(layer / 2, layer)]));
  }
  std::vector<Value> results;
  Value gradient = inputs.back();
  for (int64_t layer = kLayers - 1; layer >= 0; --layer) {
    const Value saved = g.Draw(0, 1) ? products[layer] : inputs[layer + 1];
    gradient = g.Map(kTanh, g.Map(kMul, {gradient, saved}));
    const Value step =
        g.Dot(g.TransposeMatrices(inputs[layer]), gradient, false);
    gradient = g.Dot(gradient, g.TransposeMatrices(weights[layer]), false);
    results.push_back(g.Map(kSub, {weights[layer], step}));
    g.Donate(weights[layer], results.back());
  }
  return results;
}

struct Outcome {
  int64_t peak_bytes;
  std::vector<std::vector<std::byte>> results;
};

Outcome RunWithin(Graph& g, Values results, int64_t budget) {
  const runtime::Execution execution =
      g.Run(results,
            {.sharding = proto::Options::NEVER, .memory_budget = budget})
          .value()
          .execution;
  EXPECT_EQ(execution.event->status(), absl::OkStatus());
  Outcome outcome = {Devices::Get().last_peak_bytes()};
  for (auto [array, result] : llvm::zip(execution.results, results)) {
    outcome.results.push_back(
        Devices::Get().Download(array, result).value().ToBytes());
  }
  return outcome;
}

class RematerializationTest : public testing::TestWithParam<uint64_t> {};

TEST_P(RematerializationTest, FitsAndKeepsTheBits) {
  Graph g(GetParam());
  const std::vector<Value> results = RandomTrainingStep(g);
  const Outcome free = RunWithin(g, results, 0);
  const Outcome smallest = RunWithin(g, results, 1);
  EXPECT_LT(smallest.peak_bytes, free.peak_bytes);
  EXPECT_EQ(smallest.results, free.results);

  const int64_t budget = (smallest.peak_bytes + free.peak_bytes) / 2;
  const Outcome tight = RunWithin(g, results, budget);
  EXPECT_LE(tight.peak_bytes, budget);
  EXPECT_EQ(tight.results, free.results);
}

INSTANTIATE_TEST_SUITE_P(, RematerializationTest,
                         testing::Range<uint64_t>(0, 3),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tarry::conformance
