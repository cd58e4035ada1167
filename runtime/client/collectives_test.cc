
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/client/test_util.h"

namespace tarry::runtime {
namespace {

using proto::Collective;
using ::testing::ElementsAre;
using ::testing::IsNan;

constexpr int kDevices = 3;

class CollectivesTest : public DeviceTest {
 protected:
  void SetUp() override { Open(kDevices); }

  // `values` has a row for each device. It is reduced in three parts, the first
  // of them empty, and in place or not; every device must get the same bits.
  template <typename T>
  std::vector<T> Reduce(proto::DType dtype, Collective::Combiner combiner,
                        const std::vector<T>& values, bool in_place = false) {
    const int64_t count = std::ssize(values) / kDevices;
    const proto::Tensor rows = Tensor(dtype, {kDevices, count}, {.dim = 0});
    proto::Step step = CollectiveStep(Collective::ALL_REDUCE);
    step.mutable_collective()->set_combiner(combiner);
    for (const Range range : {Range{0, 0}, {0, 1}, {1, count - 1}}) {
      const int64_t offset = range.begin * BytesOf(dtype);
      *step.add_operands() =
          DenseOperand(dtype, {{range.size}}, Parameter(0, offset));
      *step.add_results() = DenseOperand(dtype, {{range.size}},
                                         At(proto::Address::RESULT, 0, offset));
    }
    proto::Executable executable = Build({rows}, {rows}, {step});
    for (proto::Program& program : *executable.mutable_programs()) {
      program.set_donors(0, in_place ? 0 : -1);
    }
    std::vector<T> all =
        Download<T>(Compute(executable, {Upload(rows, values)})[0]);
    for (int i = 1; i < kDevices; ++i) {
      EXPECT_EQ(std::memcmp(&all[0], &all[i * count], count * sizeof(T)), 0);
    }
    all.resize(count);
    return all;
  }

  template <typename T>
  void ExpectSignedArithmetic(proto::DType dtype) {
    const std::vector<T> values = {1, -7, 2, 3, -4, 5};
    EXPECT_THAT(Reduce(dtype, Collective::ADD, values), ElementsAre(-1, 1));
    EXPECT_THAT(Reduce(dtype, Collective::MUL, values), ElementsAre(-8, -105));
    EXPECT_THAT(Reduce(dtype, Collective::MIN, values), ElementsAre(-4, -7));
    EXPECT_THAT(Reduce(dtype, Collective::MAX, values), ElementsAre(2, 5));
  }

  template <typename T>
  void ExpectNansToSpread(proto::DType dtype) {
    const T nan = std::numeric_limits<T>::quiet_NaN();
    const T inf = std::numeric_limits<T>::infinity();
    const std::vector<T> values = {nan, 1,  1, -inf, 2,   -nan,
                                   2,   -2, 3, 3,    nan, -1};
    EXPECT_THAT(Reduce(dtype, Collective::MIN, values),
                ElementsAre(IsNan(), IsNan(), IsNan(), -inf));
    EXPECT_THAT(Reduce(dtype, Collective::MAX, values),
                ElementsAre(IsNan(), IsNan(), IsNan(), -1));
  }
};
TARRY_TEST_ON_EVERY_DEVICE(CollectivesTest);

TEST_P(CollectivesTest, ReducesSignedTypes) {
  ExpectSignedArithmetic<int8_t>(proto::I8);
  ExpectSignedArithmetic<int16_t>(proto::I16);
  ExpectSignedArithmetic<int32_t>(proto::I32);
  ExpectSignedArithmetic<int64_t>(proto::I64);
  ExpectSignedArithmetic<float>(proto::F32);
  ExpectSignedArithmetic<double>(proto::F64);
  ExpectNansToSpread<float>(proto::F32);
  ExpectNansToSpread<double>(proto::F64);
}

TEST_P(CollectivesTest, ReducesBytes) {
  const std::vector<uint8_t> bools = {0, 1, 1, 0, 0, 1, 0, 1, 1};
  for (const auto any : {Collective::ADD, Collective::MAX}) {
    EXPECT_THAT(Reduce(proto::BOOL, any, bools), ElementsAre(0, 1, 1));
  }
  for (const auto all : {Collective::MUL, Collective::MIN}) {
    EXPECT_THAT(Reduce(proto::BOOL, all, bools), ElementsAre(0, 0, 1));
  }
  const std::vector<uint8_t> bytes = {200, 100, 1};
  EXPECT_THAT(Reduce(proto::U8, Collective::ADD, bytes), ElementsAre(45));
  EXPECT_THAT(Reduce(proto::U8, Collective::MAX, bytes), ElementsAre(200));
}

TEST_P(CollectivesTest, ReducesNarrowFloats) {
  using Bits = std::vector<uint16_t>;
  // In columns: 1, 2 and -0.5; subnormals; and the largest, which overflows.
  const Bits halves = {0x3c00, 1, 0x7bff, 0x4000, 2, 0x7bff, 0xb800, 4, 0};
  EXPECT_THAT(Reduce(proto::F16, Collective::ADD, halves),
              ElementsAre(0x4100, 7, 0x7c00));
  EXPECT_THAT(Reduce(proto::F16, Collective::MIN, halves),
              ElementsAre(0xb800, 1, 0));
  EXPECT_THAT(Reduce(proto::F16, Collective::MIN, Bits{0, 0x7e00, 0xfc00}),
              ElementsAre(0x7e00));
  const Bits brains = {0x3f80, 0x4000, 0xbf00};
  EXPECT_THAT(Reduce(proto::BF16, Collective::ADD, brains),
              ElementsAre(0x4020));
  EXPECT_THAT(Reduce(proto::BF16, Collective::MAX, brains),
              ElementsAre(0x4000));
}

TEST_P(CollectivesTest, ReducesLongRowsInPlace) {
  constexpr int kCount = 5001;
  std::vector<int32_t> values(size_t{kDevices} * kCount), sums(kCount);
  std::iota(values.begin(), values.end(), 0);
  for (int32_t value : values) sums[value % kCount] += value;
  EXPECT_EQ(Reduce(proto::I32, Collective::ADD, values, /*in_place=*/true),
            sums);
}

TEST_P(CollectivesTest, GathersUnevenAndEmptyShards) {
  for (const proto::DType dtype : {proto::U8, proto::F16, proto::F64}) {
    for (const auto& [sizes, along] : std::vector<std::pair<Sizes, Split>>{
             {{7}, {.dim = 0}},
             {{2, 3}, {.dim = 0}},
             {{3, 2}, {.dim = 1}},
             {{2, 8, 3}, {.dim = 1, .unit = 2}},
             {{0, 4}, {.dim = 1}}}) {
      const proto::Tensor split = Tensor(dtype, sizes, along);
      std::vector<uint8_t> bytes(*DenseBytes(dtype, sizes)), expected;
      std::iota(bytes.begin(), bytes.end(), 1);
      for (int i = 0; i < kDevices; ++i) {
        expected.insert(expected.end(), bytes.begin(), bytes.end());
      }
      // A row for each device shows what each of them got.
      const proto::Tensor copies =
          Tensor(proto::U8, {kDevices, std::ssize(bytes)}, {.dim = 0});
      proto::Executable executable =
          Build({split}, {copies}, {CollectiveStep(Collective::ALL_GATHER)});
      for (int device = 0; device < kDevices; ++device) {
        proto::Step& step =
            *executable.mutable_programs(device)->mutable_steps(0);
        Sizes local = sizes;
        local[along.dim] =
            ShardRange(sizes[along.dim], along.unit, device, kDevices).size;
        *step.mutable_collective()->mutable_from() = ToProto(along);
        *step.add_operands() = DenseOperand(dtype, local, Parameter(0));
        *step.add_results() = DenseOperand(dtype, sizes, Result(0));
      }
      EXPECT_EQ(
          Download<uint8_t>(Compute(executable, {Upload(split, bytes)})[0]),
          expected);
    }
  }
}

}  // namespace
}  // namespace tarry::runtime
