// Reductions long enough to be cut into chunks, or streamed row by row.

#include <cstdint>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "support/math.h"
#include "tests/conformance/graph.h"

namespace tarry::conformance {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

// Terms whose result is exact in any order, so that one lost or repeated term
// shows, and so does an accumulator that starts from zero.
Value Terms(Graph& g, const Shape& shape, Combiner combiner,
            const char* type = "f32") {
  const mlir::Type element = TypeNamed(type);
  std::vector<Number> terms(Product(shape));
  for (Number& term : terms) {
    if (combiner == Combiner::kMin) {
      term = g.Draw(1, 1 << 23);
    } else if (combiner == Combiner::kMax) {
      term = -g.Draw(1, 1 << 23);
    } else {
      term = 2 * g.Draw(0, 1) - 1;
      if (combiner == Combiner::kAdd && !element.isInteger()) term /= 8;
    }
  }
  return g.Given(shape, element, terms);
}

TEST(LongReductionTest, Sums) {
  struct Case {
    Shape shape, dims;
  };
  for (const Case& c : std::vector<Case>{{{300007}, {0}},
                                         {{3, 100003}, {1}},
                                         {{97, 3, 1031}, {0, 2}},
                                         {{1031, 291}, {0}},
                                         {{71, 4229}, {0}},
                                         {{3, 331, 303}, {1}},
                                         {{19, 53, 298}, {0, 1}}}) {
    Graph g;
    const Value x = Terms(g, c.shape, Combiner::kAdd);
    EXPECT_TRUE(g.Conforms(g.Reduce(Combiner::kAdd, x, c.dims)));
  }
}

TEST(LongReductionTest, CombinersAndTypes) {
  struct Case {
    Combiner combiner;
    const char* type;
  };
  for (const Case& c : std::vector<Case>{{Combiner::kMax, "f32"},
                                         {Combiner::kMin, "i64"},
                                         {Combiner::kMul, "f64"},
                                         {Combiner::kAdd, "i32"},
                                         {Combiner::kAdd, "bf16"}}) {
    Graph g;
    const Value x = Terms(g, {1031, 291}, c.combiner, c.type);
    EXPECT_TRUE(g.Conforms(
        {g.Reduce(c.combiner, x, 0), g.Reduce(c.combiner, x, {0, 1})}, kFused));
  }
}

// As in batch norm's backward pass: two reductions share a producer that is
// stored too, and their totals feed more arithmetic.
TEST(LongReductionTest, WithProducersAndEpilogues) {
  for (const auto& [shape, dim] :
       {std::pair(Shape{1031, 291}, 0), std::pair(Shape{3, 100003}, 1)}) {
    Graph g;
    const Value y = g.Map(kMul, {Terms(g, shape, Combiner::kAdd),
                                 Terms(g, shape, Combiner::kMul)});
    const Value sum = g.Reduce(Combiner::kAdd, y, dim);
    const Value squares = g.Reduce(Combiner::kAdd, g.Map(kMul, {y, y}), dim);
    EXPECT_TRUE(g.Conforms({y, sum, g.Map(kSub, {squares, sum})}, kFused));
  }
}

}  // namespace
}  // namespace tarry::conformance
