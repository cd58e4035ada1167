// Every scalar function in every type that it takes, at the edges of its range.

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "ir/scalar_function.h"
#include "support/math.h"
#include "tests/conformance/arithmetic.h"
#include "tests/conformance/graph.h"

namespace tarry::conformance {
namespace {

using ::mlir::Type;
using ::mlir::Value;
using enum ScalarFunction;

std::vector<Number> EdgesOf(Type type) {
  if (type.isInteger(1)) return {0, 1};
  if (type.isInteger()) {
    const int width = static_cast<int>(type.getIntOrFloatBitWidth());
    const Number half = std::ldexp(1.0L, width - 1), bits = width;
    return {0,  1,   -1,       2,    -2,       3,     7,
            -7, 100, bits - 1, bits, half - 1, -half, 1 - half};
  }
  std::vector<Number> edges = {NAN};
  for (Number edge : std::initializer_list<Number>{0,
                                                   SmallestNormal(type) / 4,
                                                   SmallestNormal(type),
                                                   1e-4,
                                                   0.3,
                                                   0.5,
                                                   0.99,
                                                   1,
                                                   1.5,
                                                   2,
                                                   2.5,
                                                   3,
                                                   5.1,
                                                   9.7,
                                                   20,
                                                   88,
                                                   104,
                                                   255.5,
                                                   1000,
                                                   60000,
                                                   Largest(type),
                                                   INFINITY}) {
    edges.insert(edges.end(), {edge, -edge});
  }
  return edges;
}

bool Takes(ScalarFunction function, Type type) {
  if (type.isInteger(1)) {
    return llvm::is_contained({kNot, kAdd, kMul, kMin, kMax, kAnd, kOr, kXor,
                               kEq, kNe, kLt, kLe, kSelect},
                              function);
  }
  switch (SignatureOf(function).types) {
    using enum ScalarSignature::Types;
    case kFloat:
      return !type.isInteger();
    case kInteger:
      return IsPhilox(function) ? type.isInteger(64) : type.isInteger();
    case kConversion:
      return false;
    default:
      return true;
  }
}

class ScalarTest : public testing::TestWithParam<const char*> {
 protected:
  Type type_ = TypeNamed(GetParam());
  std::vector<Number> edges_ = EdgesOf(type_);
  Graph g_;
};

TEST_P(ScalarTest, Functions) {
  std::vector<Number> firsts, seconds;
  for (Number first : edges_) {
    firsts.insert(firsts.end(), edges_.size(), first);
    llvm::append_range(seconds, edges_);
  }
  const int64_t count = RoundUp(std::ssize(firsts), 8);
  firsts.resize(count);
  seconds.resize(count);
  const Value x = g_.Given(count, type_, firsts);
  const Value y = g_.Given(count, type_, seconds);
  const Value z = g_.Random(count, type_);
  llvm::SmallVector<Value> results;
  for (uint32_t i = 0; i <= getMaxEnumValForScalarFunction(); ++i) {
    const auto function = static_cast<ScalarFunction>(i);
    if (!Takes(function, type_)) continue;
    llvm::SmallVector<Value> operands = {x, y, z};
    operands.resize(SignatureOf(function).arity);
    if (function == kSelect) operands[0] = g_.Random(count, TypeNamed("i1"));
    results.push_back(g_.Map(function, operands));
  }
  EXPECT_TRUE(g_.Conforms(results, kFused));
}

TEST_P(ScalarTest, Conversions) {
  // Code generators treat pairs of narrow elements apart from wider vectors.
  for (const int64_t count : {46, 64}) {
    edges_.resize(count);
    const Value x = g_.Given(count, type_, edges_);
    llvm::SmallVector<Value> results;
    for (const char* name : kAllTypes) {
      const Type to = TypeNamed(name);
      results.push_back(g_.Convert(x, to));
      if (to.getIntOrFloatBitWidth() == type_.getIntOrFloatBitWidth()) {
        results.push_back(g_.Map(kBitcast, x, to));
      }
    }
    EXPECT_TRUE(g_.Conforms(results, kFused));
  }
}

TEST_P(ScalarTest, ScalarsAndConstants) {
  const Value x = g_.Random(19, type_);
  const Value scalar = g_.Reindex(g_.Scalar(type_, -3), {}, 19);
  const Value product = g_.Map(kMul, {x, scalar});
  EXPECT_TRUE(g_.Conforms(g_.Map(kMax, {product, g_.Filled(x, -2)})));
}

INSTANTIATE_TEST_SUITE_P(, ScalarTest, testing::ValuesIn(kAllTypes),
                         [](const auto& test) { return test.param; });

// The all-zero vector that Random123 publishes.
TEST(ReferenceTest, KnowsPhilox) {
  const Type i64 = TypeNamed("i64");
  const Element zero;
  EXPECT_EQ(ToBits(Apply(kPhilox, {zero, zero, zero}, i64, i64).value, i64),
            0xe169c58d6627e8d5);
  const uint64_t draws[] = {0xe8d5, 0x6627, 0xc58d, 0xe169,
                            0xac4c, 0xbc57, 0xdbd8, 0x9b00};
  for (int i = 0; i < 8; ++i) {
    const Element index = {static_cast<Number>(i)};
    EXPECT_EQ(Apply(kPhilox16, {zero, zero, index}, i64, i64).value, draws[i]);
  }
}

TEST(ReferenceTest, AdmitsOnlyRounding) {
  const Type f32 = TypeNamed("f32");
  const Element e = Apply(kExp, Element{1}, f32, f32);
  EXPECT_TRUE(e.Admits(2.718282));
  EXPECT_FALSE(e.Admits(2.718290));
  EXPECT_FALSE(e.Admits(NAN));
  EXPECT_EQ(Apply(kAdd, {{0.5}, {0.25}}, f32, f32).error, 0);
  EXPECT_FALSE(Apply(kLt, {e, e}, f32, TypeNamed("i1")).known());
}

}  // namespace
}  // namespace tarry::conformance
