#include "runtime/linalg/host.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <iterator>
#include <string>
#include <vector>

namespace tarry::runtime::linalg {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

proto::Operand Floats(const std::vector<int64_t>& sizes) {
  return DenseOperand(proto::F32, sizes);
}

proto::Operand Ints(const std::vector<int64_t>& sizes) {
  return DenseOperand(proto::I32, sizes);
}

absl::StatusOr<Call> Parse(const std::string& name,
                           const std::vector<proto::Operand>& operands,
                           const std::vector<proto::Operand>& results) {
  proto::Step step;
  step.mutable_call()->set_routine("linalg." + name);
  step.mutable_operands()->Add(operands.begin(), operands.end());
  step.mutable_results()->Add(results.begin(), results.end());
  return Call::Parse(step);
}

void Execute(const absl::StatusOr<Call>& call, int threads, auto*... data) {
  ASSERT_TRUE(call.ok()) << call.status();
  ThreadPool pool(threads);
  const absl::StatusOr<Thunk> thunk = PrepareOnHost(*call, pool);
  ASSERT_TRUE(thunk.ok()) << thunk.status();
  std::vector<std::byte> workspace(thunk->workspace_bytes);
  std::byte* const pointers[] = {reinterpret_cast<std::byte*>(data)...};
  EXPECT_TRUE(thunk->run(pointers, workspace.data()).ok());
}

TEST(Linalg, OpenBlasStartsNoThreads) {
  const auto count_threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                         {});
  };
  const int64_t before = count_threads();
  float a = 9;
  int info = -1;
  Execute(Parse("potrf", {Floats({1, 1})}, {Floats({1, 1}), Ints({})}), 1, &a,
          &a, &info);
  EXPECT_EQ(a, 3);
  EXPECT_EQ(info, 0);
  EXPECT_EQ(count_threads(), before);
}

TEST(Linalg, BitsDoNotDependOnTheNumberOfThreads) {
  constexpr int kSize = 400;
  const proto::Operand matrix = Floats({kSize, kSize});
  const auto factor = [&](int threads) {
    std::vector<float> a(kSize * kSize);
    for (size_t i = 0; i < a.size(); ++i) a[i] = std::sin(1.0 * i * i);
    std::vector<int> pivots(kSize);
    int info = -1;
    Execute(Parse("getrf", {matrix}, {matrix, Ints({kSize}), Ints({})}),
            threads, a.data(), a.data(), pivots.data(), &info);
    EXPECT_EQ(info, 0);
    return a;
  };
  EXPECT_EQ(factor(1), factor(3));
}

TEST(Linalg, APivotOutOfRangeSwapsNothing) {
  int pivots[] = {3, 9, 0}, order[4];
  Execute(Parse("permutation", {Ints({3})}, {Ints({4})}), 1, pivots, order);
  EXPECT_THAT(order, ElementsAre(2, 1, 0, 3));
}

TEST(Linalg, RejectsMalformedCalls) {
  const auto error = [](const absl::StatusOr<Call>& call) {
    return std::string(call.status().message());
  };
  const proto::Operand a = Floats({2, 3, 3}), wide = Floats({2, 4, 3});
  const proto::Operand strided =
      StridedOperand(proto::F32, {{2, 3, 3}}, {{9, 1, 3}});
  EXPECT_THAT(error(Parse("gees", {a}, {a})), HasSubstr("no routine"));
  EXPECT_THAT(error(Parse("potrf", {a}, {a})), HasSubstr("2 results"));
  EXPECT_THAT(error(Parse("potrf", {a}, {a, Floats({2})})), HasSubstr("i32"));
  EXPECT_THAT(error(Parse("potrf", {a}, {a, Ints({3})})), HasSubstr("sizes"));
  EXPECT_THAT(error(Parse("trsm", {wide, a}, {a})), HasSubstr("sizes"));
  EXPECT_THAT(error(Parse("trsm", {strided, a}, {a})), HasSubstr("dense"));
  EXPECT_THAT(error(Parse("geqrf", {a}, {a, Floats({2, 2})})),
              HasSubstr("sizes"));
  EXPECT_THAT(error(Parse("orgqr", {wide, Floats({2, 3})}, {wide})),
              HasSubstr("sizes"));
}

}  // namespace
}  // namespace tarry::runtime::linalg
