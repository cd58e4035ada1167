#include "frontend/api/tensor.h"

#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "frontend/api/dlpack.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace tarry::inline lazy {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// [[0, 1, 2], [3, 4, 5]]
Tensor Matrix() { return Tensor::Iota(6).Reshape({2, 3}).To(TARRY_F32); }

std::vector<double> Values(const Tensor& x) { return x.ToVector<double>(); }

std::string Complaint(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), TARRY_INVALID_ARGUMENT);
    return error.what();
  }
  return "nothing was thrown";
}

TEST(TensorTest, OperatorsBroadcastAndTakeNumbersOnEitherSide) {
  const Tensor x = Matrix();
  const Tensor column = Tensor::FromVector<float>({10, 20}, {2, 1});
  const Tensor row = Tensor::FromVector<float>({1, 2, 4}, {3});
  EXPECT_THAT(Values(column / row - x), ElementsAre(10, 4, 0.5, 17, 6, 0));
  EXPECT_THAT(Values(1 - -x * 0.5), ElementsAre(1, 1.5, 2, 2.5, 3, 3.5));
  EXPECT_THAT(Values(Minimum(Maximum(x, 1), row)),
              ElementsAre(1, 1, 2, 1, 2, 4));
  EXPECT_THAT(Values(Where(x > 3, 7, x)), ElementsAre(0, 1, 2, 3, 7, 7));
  EXPECT_THAT(Values(Where(x >= 3, 0.5, 2)), ElementsAre(2, 2, 2, .5, .5, .5));
  EXPECT_THAT(Values(row < 2), ElementsAre(1, 0, 0));
  EXPECT_THAT(Values(row <= 2), ElementsAre(1, 1, 0));
  EXPECT_THAT(Values(row != 2), ElementsAre(1, 0, 1));
  EXPECT_THAT((row == 2).ToVector<bool>(), ElementsAre(false, true, false));
}

TEST(TensorTest, FunctionsAgreeWithTheStandardLibrary) {
  const double v = 0.7;
  const Tensor x = Tensor::Full({}, v);
  std::vector<double> got;
  for (const Tensor& y :
       {Abs(-x), Sqrt(x), Exp(x), Log(x), Sin(x), Cos(x), Tanh(x), Pow(2, x)}) {
    got.push_back(y.Item<double>());
  }
  EXPECT_THAT(got,
              Pointwise(DoubleNear(1e-14),
                        {v, std::sqrt(v), std::exp(v), std::log(v), std::sin(v),
                         std::cos(v), std::tanh(v), std::pow(2, v)}));
}

TEST(TensorTest, IntegersAreExact) {
  const int64_t large = (int64_t{1} << 60) + 1;
  EXPECT_THAT((Tensor::Iota(2) + large).ToVector<int64_t>(),
              ElementsAre(large, large + 1));
  EXPECT_EQ(Sum(Tensor::FromVector<bool>({true, false, true}, {3})).Item<int>(),
            2);
}

TEST(TensorTest, AssignmentLeavesCopiesAlone) {
  Tensor x = Matrix();
  const Tensor copy = x, row = x.Slice(0, 1, 2);
  (((x += 1) *= 4) -= copy) /= 2;
  EXPECT_THAT(Values(x), ElementsAre(2, 3.5, 5, 6.5, 8, 9.5));
  EXPECT_THAT(Values(copy), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(Values(row), ElementsAre(3, 4, 5));
}

TEST(TensorTest, ViewsCompose) {
  const Tensor x = Matrix().Transpose().Slice(0, 1, 3);
  EXPECT_THAT(x.Reshape({4}).ToVector<float>(), ElementsAre(1, 4, 2, 5));
  EXPECT_THAT(x.Slice(-1, 1, 2).BroadcastTo({1, 2, 2}).ToVector<float>(),
              ElementsAre(4, 4, 5, 5));
  EXPECT_EQ(Sum(x.Slice(0, 2, 2) + 1).Item<float>(), 0);
}

TEST(TensorTest, ReducesAndMultiplies) {
  const Tensor x = Matrix();
  EXPECT_THAT(Values(Sum(x, {0})), ElementsAre(3, 5, 7));
  EXPECT_THAT(Values(Mean(x, {-1})), ElementsAre(1, 4));
  EXPECT_THAT(Values(Min(x, {1})), ElementsAre(0, 3));
  EXPECT_EQ(Max(x, {1, 0}).Item<float>(), 5);
  EXPECT_EQ(Sum(Sum(x)).Item<float>(), 15);
  EXPECT_EQ(Mean(Tensor::Full({70000}, 2, TARRY_F16)).Item<float>(), 2);
  EXPECT_THAT(Values(MatMul(x, x.Transpose())), ElementsAre(5, 14, 14, 50));
}

TEST(TensorTest, RunsNothingUntilReadAndCompilesALoopOnce) {
  ASSERT_THAT(Devices(), ElementsAre("cpu:0", "cpu:1"));
  const Tensor x = Shard(Tensor::Full({8, 3}, 1.0F), 0);
  Tensor total = Replicate(Tensor::Zeros({3}));
  Sync(true);
  const tarry_metrics before = Metrics();
  int64_t compiled = 0;
  for (int step = 1; step <= 20; ++step) {
    total += Sum(x * step, {0});
    if (step == 1) EXPECT_EQ(Metrics().executions, before.executions);
    MarkStep();
    if (step == 10) compiled = Metrics().graphs_compiled;
  }
  EXPECT_THAT(Values(total), Each(8 * 210));
  EXPECT_EQ(Metrics().graphs_compiled, compiled + 1);  // The conversion.
  EXPECT_GE(Metrics().collectives, before.collectives + 20);
}

TEST(TensorTest, MistakesAreThrownWhereTheyAreMade) {
  const Tensor x = Matrix();
  const std::pair<std::function<void()>, const char*> cases[] = {
      {[&] { x + x.Transpose(); }, "cannot broadcast [3, 2] to [2, 3]"},
      {[&] { x + x.To(TARRY_F64); }, "f64[2, 3]"},
      {[&] { x.To(TARRY_I32) * 0.5; }, "no floating-point number"},
      {[&] { MatMul(x, x); }, "dot(f32[2, 3], f32[2, 3])"},
      {[&] { x.Item<float>(); }, "reshape(f32[2, 3])"},
      {[&] { x.Slice(1, 2, 4); }, "cannot slice"},
      {[&] { x.BroadcastTo({3}); }, "cannot broadcast"},
      {[&] { Sum(x, {2}); }, "has no dimension 2"},
      {[&] { Sum(x, {0, 0}); }, "reduce"},
      {[&] { Mean(Tensor::Iota(2)); }, "floating-point"},
      {[&] { Map("frobnicate", x); }, "frobnicate"},
      {[] { Tensor::Zeros({-1}); }, "negative"},
      {[] { Tensor::Zeros({INT64_MAX / 2}); }, "too large"},
      {[] { Tensor::FromVector<float>({1}, {2}); }, "do not fill [2]"},
  };
  for (const auto& [call, cause] : cases) {
    EXPECT_THAT(Complaint(call), HasSubstr(cause));
  }
  EXPECT_EQ(Sum(x).Item<float>(), 15);
}

TEST(VersionTest, ServesOnlyWhatItHas) {
  EXPECT_EQ(tarry_check_version(TARRY_API_MAJOR, 0), nullptr);
  EXPECT_EQ(tarry_check_version(TARRY_API_MAJOR, TARRY_API_MINOR), nullptr);
  EXPECT_THROW(
      ThrowIfFailed(tarry_check_version(TARRY_API_MAJOR, TARRY_API_MINOR + 1)),
      Error);
  EXPECT_THROW(ThrowIfFailed(tarry_check_version(TARRY_API_MAJOR + 1, 0)),
               Error);
}

class DLPackTest : public testing::Test {
 protected:
  int16_t data_[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  int64_t shape_[2] = {2, 3};
  DLTensor source_ = {.data = data_,
                      .device = {kDLCPU, 0},
                      .ndim = 2,
                      .dtype = {kDLInt, 16, 1},
                      .shape = shape_};
};

TEST_F(DLPackTest, ReadsAnyStrides) {
  EXPECT_THAT(Values(Tensor::FromDLPack(source_)),
              ElementsAre(0, 1, 2, 3, 4, 5));
  int64_t strides[] = {1, -2};
  source_.strides = strides;
  source_.byte_offset = 5 * sizeof(int16_t);
  EXPECT_THAT(Values(Tensor::FromDLPack(source_)),
              ElementsAre(5, 3, 1, 6, 4, 2));
  strides[0] = 0, strides[1] = 1;
  EXPECT_THAT(Values(Tensor::FromDLPack(source_)),
              ElementsAre(5, 6, 7, 5, 6, 7));
}

TEST_F(DLPackTest, AnyByteButZeroIsTrue) {
  uint8_t mask[] = {0, 255, 2, 1, 0, 128};
  source_.data = mask;
  source_.dtype = {kDLBool, 8, 1};
  EXPECT_THAT(Values(Tensor::FromDLPack(source_)),
              ElementsAre(0, 1, 1, 1, 0, 1));
}

TEST_F(DLPackTest, EveryDTypeAndShapeMakesTheRoundTrip) {
  for (int dtype = TARRY_BOOL; dtype <= TARRY_F64; ++dtype) {
    const Tensor x = Matrix().To(static_cast<tarry_dtype>(dtype));
    for (const Tensor& y : {x.Transpose(), x.Slice(0, 0, 0), Max(x)}) {
      const frontend::dlpack::Owned copy(y.ToDLPack());
      const Tensor back = Tensor::FromDLPack(copy->dl_tensor);
      EXPECT_EQ(back.dtype(), dtype);
      EXPECT_EQ(back.shape(), y.shape());
      EXPECT_EQ(Values(back), Values(y));
    }
  }
}

TEST_F(DLPackTest, RefusesWhatItCannotRead) {
  const auto complaint = [&](const std::function<void(DLTensor&)>& spoil) {
    DLTensor spoilt = source_;
    spoil(spoilt);
    return Complaint([&] { Tensor::FromDLPack(spoilt); });
  };
  EXPECT_THAT(complaint([](DLTensor& t) { t.device = {kDLCUDA, 0}; }),
              HasSubstr("host memory"));
  EXPECT_THAT(complaint([](DLTensor& t) { t.dtype = {kDLComplex, 64, 1}; }),
              HasSubstr("no dtype"));
  EXPECT_THAT(complaint([](DLTensor& t) { t.dtype.lanes = 4; }),
              HasSubstr("4 lanes"));
  EXPECT_THAT(complaint([](DLTensor& t) { t.data = nullptr; }),
              HasSubstr("no data"));
  EXPECT_THAT(complaint([](DLTensor& t) { t.shape = nullptr; }),
              HasSubstr("no shape"));
  const Tensor other = Tensor::Zeros({3, 2}, TARRY_I16);
  const tarry_view view = other.view();
  EXPECT_EQ(
      Complaint([&] { ThrowIfFailed(tarry_write_dlpack(&view, &source_)); }),
      "expected i16[3, 2], but got i16[2, 3]");
}

}  // namespace
}  // namespace tarry::inline lazy
