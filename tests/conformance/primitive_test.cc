// Each primitive other than `map`, over sizes that meet every kind of kernel.

#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tests/conformance/graph.h"

namespace tarry::conformance {
namespace {

using ::mlir::Type;
using ::mlir::Value;
using enum ScalarFunction;

constexpr Combiner kCombiners[] = {Combiner::kAdd, Combiner::kMul,
                                   Combiner::kMin, Combiner::kMax};

class TypedTest : public testing::TestWithParam<const char*> {
 protected:
  Type type_ = TypeNamed(GetParam());
  Graph g_;
};

TEST_P(TypedTest, Movement) {
  const Value joined =
      g_.Concatenate({g_.Random({5, 9}, type_),
                      g_.Transpose(g_.Random({12, 5}, type_), {1, 0})},
                     1);
  EXPECT_TRUE(g_.Conforms(
      g_.Gather(joined, g_.Indices({5, 19}, 0, 20), {0, -1}, {5, 19}), kFused));
}

// Sides that are short, that vectors do not divide, and that end within a tile.
TEST_P(TypedTest, Transposes) {
  std::vector<Value> results;
  for (const Shape& shape : {Shape{2, 136, 9}, {3, 49, 40}, {1, 68, 72}}) {
    results.push_back(g_.Transpose(g_.Random(shape, type_), {0, 2, 1}));
  }
  EXPECT_TRUE(g_.Conforms(results, kFused));
}

TEST_P(TypedTest, Reductions) {
  const Value x = g_.Random({6, 19}, type_);
  const Value few = g_.Random({3, 21}, type_);
  EXPECT_TRUE(g_.Conforms(
      {g_.Reduce(Combiner::kAdd, x, 1), g_.Reduce(Combiner::kMax, x, 1),
       g_.Reduce(Combiner::kMul, few, 0), g_.Reduce(Combiner::kMin, few, 0),
       g_.Scan(Combiner::kAdd, x, 1)},
      kFused));
}

TEST_P(TypedTest, ScattersWithRepeats) {
  const Value x = g_.Random({7, 3}, type_), update = g_.Random({11, 3}, type_);
  const Value rows = g_.Reindex(g_.Indices(11, 0, 5), 0, {11, 3});
  EXPECT_TRUE(
      g_.Conforms({g_.Scatter(Combiner::kAdd, x, update, rows, {-1, 1}),
                   g_.Scatter(Combiner::kMax, x, update, rows, {-1, 1})},
                  kFused));
}

TEST_P(TypedTest, Dot) {
  const Value lhs = g_.Random({9, 13}, type_), rhs = g_.Random({13, 7}, type_);
  EXPECT_TRUE(g_.Conforms(g_.Dot(lhs, rhs, false), kFused));
}

INSTANTIATE_TEST_SUITE_P(, TypedTest, testing::ValuesIn(kAllTypes),
                         [](const auto& test) { return test.param; });

TEST(MovementTest, Reindexes) {
  struct Case {
    Shape from, dims, to;
  };
  for (const Case& c :
       std::vector<Case>{{{67, 131}, {1, 0}, {131, 67}},
                         {{3, 33, 5, 17}, {0, 3, 1, 2}, {3, 5, 17, 33}},
                         {{5, 7, 16}, {1, 0, 2}, {7, 5, 16}},
                         {{7, 1}, {1, -1}, {3, 7, 5}},
                         {{6, 4, 6}, {1, 0, 1}, {4, 6}},
                         {{}, {}, {1000}}}) {
    Graph g;
    EXPECT_TRUE(g.Conforms(g.Reindex(g.Random(c.from), c.dims, c.to)));
  }
}

TEST(MovementTest, TransposesMeetOtherOperands) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    Graph g(seed);
    constexpr int64_t kSizes[] = {2, 3, 9, 16, 25, 36, 63, 64, 70, 132, 520};
    const int64_t rows = kSizes[g.Draw(0, 9)], columns = kSizes[g.Draw(5, 10)];
    const auto [m, n] =
        seed % 2 == 0 ? std::pair(rows, columns) : std::pair(columns, rows);
    const Type f32 = TypeNamed("f32");
    const Value stored =
        g.Random({2, n, m}, TypeNamed(seed % 3 ? "f32" : "bf16"));
    // A value for each line keeps a vector from running on into the next.
    const Value other = seed % 4 < 2 ? g.Random({2, m, n})
                                     : g.Reindex(g.Random(m), 1, {2, m, n});
    const Value sum =
        g.Map(kAdd, {other, g.Convert(g.Transpose(stored, {0, 2, 1}), f32)});
    EXPECT_TRUE(g.Conforms(sum, kFused)) << m << " by " << n;
  }
}

TEST(MovementTest, VectorsStopAtTheSeamsOfAConcatenation) {
  for (const Shape& widths : {Shape{4, 32}, {6, 10}, {8, 3, 5}, {16, 1, 7}}) {
    Graph g;
    std::vector<Value> pieces;
    for (int64_t width : widths) pieces.push_back(g.Random({5, width}));
    EXPECT_TRUE(g.Conforms(g.Map(kNeg, g.Concatenate(pieces, 1)), kFused));
  }
}

TEST(MovementTest, ReshapeBetweenTransposes) {
  Graph g;
  const Value x = g.Reshape(g.Transpose(g.Random({6, 35}), {1, 0}), {10, 21});
  EXPECT_TRUE(g.Conforms(g.Transpose(x, {1, 0})));
}

TEST(MovementTest, SlicesAndUpdates) {
  Graph g;
  const Value x = g.Random({9, 41}), shift = g.Scalar(TypeNamed("i64"), 3);
  const Box backward = {{{3, 8, -3}, {41, 40, -1}}};
  const Box strided = {{{4, 1, 2}, {13, 2, 3}}};
  const Box shifted = {{{9}, {20, 1, 1, shift}}};
  EXPECT_TRUE(g.Conforms({g.Slice(x, backward), g.Slice(x, shifted),
                          g.UpdateSlice(x, g.Random({4, 13}), strided),
                          g.UpdateSlice(x, g.Random({9, 20}), shifted)}));
}

TEST(MovementTest, GathersClampTheirIndices) {
  Graph g;
  const Value x = g.Random({11, 18});
  const Value rows = g.Reindex(g.Indices(7, -3, 14), 0, {7, 18});
  const Value i = g.Indices(37, -2, 12), j = g.Indices(37, -2, 20);
  const Value window = g.Iota(-1, {0, 2, 1}, {11, 9, 3});
  EXPECT_TRUE(g.Conforms({g.Gather(x, rows, {-1, 1}, {7, 18}),
                          g.Gather(x, {i, j}, {-1, -1}, 37),
                          g.Gather(x, window, {0, -1}, {11, 9, 3})}));
}

TEST(MovementTest, ScattersMeetInFewElements) {
  Graph g;
  const Value x = g.Random({3, 5}), many = g.Random(3001), few = g.Random(9);
  const auto at = [&](int64_t count) -> llvm::SmallVector<Value> {
    return {g.Indices(count, 0, 2), g.Indices(count, 0, 4)};
  };
  EXPECT_TRUE(
      g.Conforms({g.Scatter(Combiner::kAdd, x, many, at(3001), {-1, -1}),
                  g.Scatter(Combiner::kMin, x, few, at(9), {-1, -1}),
                  g.Scatter(Combiner::kMul, x, few, at(9), {-1, -1}),
                  g.Scatter(Combiner::kReplace, x, few, at(9), {-1, -1})}));
}

TEST(MovementTest, ScattersAndScansOfSharesOfAShortSum) {
  Graph g;
  const auto shares = [&] {
    const Value x = g.Random(7);
    return g.Map(kMul, {x, g.Unreduce(g.Reduce(Combiner::kAdd, x, 0), 0, x)});
  };
  EXPECT_TRUE(g.Conforms({g.Scatter(Combiner::kAdd, g.Random(10), shares(),
                                    g.Indices(7, 0, 9), -1),
                          g.Scan(Combiner::kAdd, shares(), 0)}));
}

// The larger has enough threads for each to take several of the batch.
TEST(MovementTest, ScattersOfRows) {
  for (const Shape& shape : {Shape{2, 50, 36}, {7, 2200, 18}}) {
    Graph g;
    const Value x = g.Random({shape[0], 300, shape[2]});
    const Value rows = g.Reindex(g.Indices(shape[1], 0, 299), 1, shape);
    const Shape few = {shape[0], 40, shape[2]};
    EXPECT_TRUE(g.Conforms(
        {g.Scatter(Combiner::kAdd, x, g.Random(shape), rows, {0, -1, 2}),
         g.Scatter(Combiner::kReplace, x, g.Random(few),
                   g.Reindex(g.Iota(290, -7, 40), 1, few), {0, -1, 2})},
        kFused));
  }
}

TEST(MovementTest, ReturnsArgumentsConstantsAndEmpties) {
  Graph g;
  const Value x = g.Random(5), empty = g.Random({0, 3});
  const Value y = g.Map(kNeg, x);
  EXPECT_TRUE(g.Conforms({x, y, y, g.Filled(x, 2), g.Iota(3, -2, 5), empty,
                          g.Scalar(TypeNamed("f32"), 1.5), g.Map(kExp, empty),
                          g.Reduce(Combiner::kMul, empty, 0)}));
}

TEST(ReductionTest, Sizes) {
  struct Case {
    Shape shape, dims;
  };
  for (const Case& c : std::vector<Case>{{{100003}, {0}},
                                         {{3, 20011}, {1}},
                                         {{1031, 3}, {1}},
                                         {{67, 257}, {1}},
                                         {{20011, 3}, {0}},
                                         {{131, 259}, {0}},
                                         {{5, 37, 19}, {1}},
                                         {{9, 7, 61}, {0, 2}}}) {
    Graph g;
    EXPECT_TRUE(
        g.Conforms(g.Reduce(Combiner::kAdd, g.Random(c.shape), c.dims)));
  }
}

TEST(ReductionTest, OverDimensionsThatIndicesTellApart) {
  Graph g;
  const Shape shape = {7, 30, 11, 8};
  const Value strided =
      g.Slice(g.Random({7, 61, 12, 8}), {{{7}, {30, 1, 2}, {11}, {8}}});
  const Value by_row = g.Reindex(g.Random({30, 7}), {1, 0}, shape);
  const Value x =
      g.Map(kAdd, {g.Map(kAdd, {strided, by_row}), g.Random(shape)});
  EXPECT_TRUE(g.Conforms({x, g.Reduce(Combiner::kAdd, x, {0, 1, 2})}, kFused));
  EXPECT_TRUE(g.Conforms(g.Reduce(Combiner::kMax, x, {0, 2, 3}), kFused));
}

TEST(ReductionTest, PropagatesNanAndInfinity) {
  constexpr int64_t kWidth = 37;
  std::vector<Number> values(4 * kWidth, 1);
  values[0] = values[2 * kWidth - 1] = NAN;
  values[2 * kWidth + 5] = INFINITY;
  values[3 * kWidth + 5] = -INFINITY;
  Graph g;
  const Value x = g.Given({4, kWidth}, TypeNamed("f32"), values);
  llvm::SmallVector<Value> results = {g.Scan(Combiner::kMax, x, 1)};
  for (Combiner combiner : kCombiners) {
    results.append({g.Reduce(combiner, x, 0), g.Reduce(combiner, x, 1)});
  }
  EXPECT_TRUE(g.Conforms(results, kFused));
}

TEST(ReductionTest, HalfPrecisionSumsDoNotStall) {
  Graph g;
  const std::vector<Number> ones(size_t{5} * 2048, 1);
  const Value x = g.Given({5, 2048}, TypeNamed("bf16"), ones);
  const Value y = g.Given({2048, 5}, TypeNamed("bf16"), ones);
  EXPECT_TRUE(g.Conforms({g.Reduce(Combiner::kAdd, x, 1),
                          g.Reduce(Combiner::kAdd, y, 0), g.Dot(x, y, false)},
                         kFused));
}

TEST(ReductionTest, Scans) {
  Graph g;
  const Value x = g.Random({5, 37, 3});
  EXPECT_TRUE(
      g.Conforms({g.Scan(Combiner::kAdd, g.Random(5003), 0),
                  g.Scan(Combiner::kMin, x, 1), g.Scan(Combiner::kMul, x, 0)}));
}

TEST(ReductionTest, SoftmaxAndNormalization) {
  for (const Shape& shape : {Shape{33, 10}, Shape{5, 1031}}) {
    Graph g;
    const Value x = g.Random(shape);
    EXPECT_TRUE(g.Conforms(
        {g.Softmax(x, 1), g.Normalize(x, 1), g.Normalize(x, 0)}, kFused));
  }
}

TEST(DotTest, SizesAndTransposes) {
  struct Case {
    Shape batch;
    int64_t m, k, n;
    bool transpose_lhs, transpose_rhs;
  };
  for (const Case& c : std::vector<Case>{{{}, 33, 65, 17, false, true},
                                         {{}, 17, 9, 40, true, false},
                                         {{3}, 7, 19, 5, true, true},
                                         {{}, 1, 70, 9, false, false},
                                         {{2}, 21, 35, 1, false, false},
                                         {{}, 19, 3, 23, false, true},
                                         {{}, 6, 1, 5, true, false}}) {
    Graph g;
    const auto matrix = [&](int64_t rows, int64_t columns, bool transpose) {
      Shape shape = c.batch;
      shape.append(transpose ? Shape{columns, rows} : Shape{rows, columns});
      return transpose ? g.TransposeMatrices(g.Random(shape)) : g.Random(shape);
    };
    const Value lhs = matrix(c.m, c.k, c.transpose_lhs);
    EXPECT_TRUE(
        g.Conforms(g.Dot(lhs, matrix(c.k, c.n, c.transpose_rhs), false)));
  }
}

TEST(DotTest, BroadcastBatch) {
  Graph g;
  const Value rhs = g.Reindex(g.Random({9, 6}), {1, 2}, {4, 9, 6});
  EXPECT_TRUE(g.Conforms(g.Dot(g.Random({4, 5, 9}), rhs, false)));
}

void ExpectConvolutions(const ConvolutionCase& c, const char* type,
                        llvm::ArrayRef<Mode> modes) {
  Graph g;
  const Value x = g.Random(c.input, TypeNamed(type));
  const Value w = g.Random(c.filter, TypeNamed(type));
  const Value y = g.Random(c.Output(), TypeNamed(type));
  EXPECT_TRUE(g.Conforms({g.Convolve(ConvolutionKind::kOutput, x, w, c),
                          g.Convolve(ConvolutionKind::kInput, y, w, c),
                          g.Convolve(ConvolutionKind::kFilter, x, y, c)},
                         modes));
}

TEST(ConvolutionTest, Geometries) {
  for (const ConvolutionCase& c : std::vector<ConvolutionCase>{
           {{2, 4, 14}, {6, 2, 3}, {3}, {2}, {2}, 2},
           {{1, 3, 7, 6}, {3, 1, 3, 2}, {1, 2}, {1, 0}, {1, 1}, 3},
           {{4, 5, 5, 5}, {2, 5, 1, 1}, {2, 2}, {0, 0}, {1, 1}},
           {{2, 2, 4, 5, 3},
            {3, 2, 2, 3, 1},
            {1, 2, 1},
            {1, 1, 0},
            {2, 1, 1}}}) {
    ExpectConvolutions(c, "f32", kFused);
  }
}

// The first stays channels-first. The second has too few pixels for that.
TEST(ConvolutionTest, Pointwise) {
  for (const ConvolutionCase& c : std::vector<ConvolutionCase>{
           {{2, 5, 3, 7}, {6, 5, 1, 1}, {1, 1}, {0, 0}, {1, 1}},
           {{3, 9, 2}, {7, 9, 1}, {1}, {0}, {2}}}) {
    ExpectConvolutions(c, "f32", kFused);
  }
}

TEST(ConvolutionTest, Types) {
  const ConvolutionCase c = {
      {4, 3, 6, 5}, {5, 3, 3, 3}, {1, 1}, {1, 1}, {1, 1}};
  ExpectConvolutions(c, "f32", {kFused, kUnfused});
  for (const char* type : {"f16", "bf16", "f64"}) {
    ExpectConvolutions(c, type, kFused);
  }
}

}  // namespace
}  // namespace tarry::conformance
