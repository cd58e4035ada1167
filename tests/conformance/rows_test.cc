// Kernels over short rows, as in message passing: scatters that are dealt out
// to threads, and vectors that hold several rows.

#include <cstdint>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/conformance/graph.h"

namespace tarry::conformance {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

constexpr int64_t kNodes = 301;

// The rows of a graph's edges, each of `heads` times `width` elements.
class Edges : public Graph {
 public:
  Edges(int64_t count, int64_t heads, int64_t width, const char* type = "f32")
      : shape_{count, heads, width}, type_(TypeNamed(type)) {}

  Value Nodes() { return Random({kNodes, shape_[1], shape_[2]}, type_); }
  // A few are out of range, and so are clamped.
  Value Ends() { return Reindex(Indices(shape_[0], -1, kNodes), 0, shape_); }
  Value Neighbours() { return Gather(Nodes(), Ends(), {-1, 1, 2}, shape_); }
  Value Messages() {
    const Value weights = Random({shape_[0], shape_[1]}, type_);
    return Map(kMul, {Neighbours(), Reindex(weights, {0, 1}, shape_)});
  }
  Value Aggregate(Combiner combiner) {
    return Scatter(combiner, Nodes(), Messages(), Ends(), {-1, 1, 2});
  }

 private:
  Shape shape_;
  mlir::Type type_;
};

TEST(RowsTest, AggregatesMessages) {
  for (const Shape& shape : {Shape{1301, 4, 7}, {1030, 1, 41}, {700, 3, 2}}) {
    Edges g(shape[0], shape[1], shape[2]);
    EXPECT_TRUE(
        g.Conforms({g.Aggregate(Combiner::kAdd), g.Aggregate(Combiner::kMax)},
                   {kFused, kDirect}));
  }
}

TEST(RowsTest, ScattersRowsThatAreLongerThanATask) {
  Graph g;
  const Shape shape = {5, 2100};
  const Value rows = g.Reindex(g.Indices(5, 0, 2), 0, shape);
  EXPECT_TRUE(g.Conforms(g.Scatter(Combiner::kAdd, g.Random({3, 2100}),
                                   g.Random(shape), rows, {-1, 1})));
}

TEST(RowsTest, MultipliesTheEndsOfEdges) {
  for (const Shape& shape : {Shape{131, 4, 7}, {45, 6, 19}, {603, 1, 4}}) {
    Edges g(shape[0], shape[1], shape[2]);
    const Value products = g.Map(kMul, {g.Neighbours(), g.Neighbours()});
    EXPECT_TRUE(
        g.Conforms(g.Map(kNeg, g.Reduce(Combiner::kAdd, products, 2)), kFused));
  }
}

TEST(RowsTest, GathersShortRows) {
  for (const char* type : {"f32", "bf16", "i64", "i1"}) {
    for (const Shape& shape : {Shape{1027, 1, 2}, {701, 1, 3}, {203, 3, 4}}) {
      Edges g(shape[0], shape[1], shape[2], type);
      EXPECT_TRUE(g.Conforms(g.Messages(), kFused));
    }
  }
}

TEST(RowsTest, NormalizesShortRowsInPlace) {
  for (int64_t length : {10, 16, 29}) {
    Graph g;
    const Value x = g.Random({211, length}), y = g.Softmax(x, 1);
    g.Donate(x, y);
    EXPECT_TRUE(g.Conforms(y, kFused));
  }
}

TEST(RowsTest, DrawsForShortRows) {
  Edges g(603, 1, 4, "i64");
  const Value rows = g.Neighbours();
  const auto draws = [&](const Shape& strides) {
    return g.Map(kPhilox16, {g.Filled(rows, 7), g.Filled(rows, 3),
                             g.Iota(5, strides, ShapeOf(rows))});
  };
  const Value noise = g.Map(kAdd, {draws({4, 0, 1}), draws({1, 0, 0})});
  EXPECT_TRUE(g.Conforms(g.Map(kAdd, {rows, noise}), kFused));
}

TEST(RowsTest, MasksASumWithItsTranspose) {
  Graph g;
  const Shape shape = {77, 77};
  const Value x = g.Random(shape), turned = g.TransposeMatrices(x);
  const Value below =
      g.Map(kLt, {g.Positions(shape, 1), g.Positions(shape, 0)});
  const Value scale = g.Reindex(g.Random(77), 0, shape);
  EXPECT_TRUE(g.Conforms(
      g.Map(kSelect, {below, g.Map(kAdd, {x, turned}), scale}), kFused));
}

// A gather, or a scatter into its donated input, at a large checked index.
Value UseCheckedIndex(Graph& g, bool scatters, int64_t last) {
  const Shape shape = {3, 5471};
  const Value x = g.Random({3, 50});
  const Value index =
      g.UpdateSlice(g.Indices(shape, 0, 49), g.Indices({1, 1}, last, last),
                    {{{.offset = 2}, {.offset = 5469}}});
  const Value checked = g.Create<CheckOp>(
      shape, ElementOf(index), index, g.Map(kLt, {index, g.Filled(index, 50)}),
      "no column {}", 0);
  if (!scatters) return g.Gather(x, checked, {0, -1}, shape);
  const Value sums =
      g.Scatter(Combiner::kAdd, x, g.Random(shape), checked, {0, -1});
  g.Donate(x, sums);
  return sums;
}

TEST(RowsTest, ChecksALargeIndexAsItIsUsed) {
  for (bool scatters : {false, true}) {
    Graph good, bad;
    EXPECT_TRUE(good.Conforms(UseCheckedIndex(good, scatters, 49), kFused));
    const auto outcome = bad.Run(UseCheckedIndex(bad, scatters, 57), kFused);
    ASSERT_TRUE(outcome.ok()) << outcome.status();
    EXPECT_THAT(outcome->execution.event->status().message(),
                testing::HasSubstr("no column 57"));
    EXPECT_TRUE(bad.Holds(outcome->arguments[0], bad.arguments()[0]));
  }
}

TEST(RowsTest, QuotesAnIndexThatDependsOnItsPosition) {
  for (int64_t count : {37, 16411}) {
    Graph g;
    const Value positions = g.Positions(count, 0);
    const Value is_early = g.Map(kLt, {positions, g.Filled(positions, 30)});
    const Value index = g.Map(
        kSelect, {is_early, g.Indices(count, 0, 49), g.Indices(count, 57, 57)});
    const Value checked = g.Create<CheckOp>(
        count, ElementOf(index), index,
        g.Map(kLt, {index, g.Filled(index, 50)}), "no row {}", 0);
    const auto outcome =
        g.Run(g.Gather(g.Random(50), checked, -1, count), kFused);
    ASSERT_TRUE(outcome.ok()) << outcome.status();
    EXPECT_THAT(outcome->execution.event->status().message(),
                testing::HasSubstr("no row 57"));
  }
}

TEST(RowsTest, InterleavesAFewChannels) {
  for (int64_t channels : {2, 3, 7}) {
    Graph g;
    EXPECT_TRUE(
        g.Conforms(g.TransposeMatrices(g.Random({2, channels, 523})), kFused));
  }
}

TEST(RowsTest, JoinsBlocks) {
  Graph g;
  const Value corner = g.Random({50, 43});
  const Value top =
      g.Concatenate({g.Random({43, 43}), g.TransposeMatrices(corner)}, 1);
  const Value bottom = g.Concatenate({corner, g.Random({50, 50})}, 1);
  EXPECT_TRUE(g.Conforms(g.Map(kNeg, g.Concatenate({top, bottom}, 0)), kFused));
}

TEST(RowsTest, ScattersOneValueToWholeRows) {
  Edges g(50, 3, 5);
  const Value zeros = g.Filled(g.Nodes(), 0), ends = g.Ends();
  const Value counts = g.Reindex(g.Random({50, 3}), {0, 1}, ShapeOf(ends));
  EXPECT_TRUE(
      g.Conforms({g.Scatter(Combiner::kReplace, zeros, g.Filled(counts, 2),
                            ends, {-1, 1, 2}),
                  g.Scatter(Combiner::kAdd, zeros, counts, ends, {-1, 1, 2})}));
}

}  // namespace
}  // namespace tarry::conformance
