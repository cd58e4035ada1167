#include <cstdint>
#include <memory>
#include <numeric>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/client/client.h"
#include "runtime/client/lending.h"
#include "runtime/client/test_util.h"

namespace tarry::runtime {
namespace {

using Values = std::vector<int64_t>;

constexpr int64_t kCount = int64_t{7} * 5 * 40, kBytes = 8 * kCount;

Sharding AlongDevices(int64_t dim) { return {{Split(), Split{dim}}}; }

class MemoryTest : public DeviceTest {
 protected:
  MemoryTest() { std::iota(values_.begin(), values_.end(), 1); }

  // An array of `values_`, which an execution has placed as `split` says.
  std::shared_ptr<Array> Placed(Split split = {}) const {
    const proto::Tensor tensor = Tensor(proto::I64, {7, 5, 40}, split);
    std::shared_ptr<Array> array = Upload(tensor, values_);
    Compute(Build({tensor}, {}), {array});
    return array;
  }

  int64_t resident_bytes() const { return client().memory().resident_bytes; }

  Values values_ = Values(kCount);
};

TEST_P(MemoryTest, ResidentBytesFollowTheCallersArrays) {
  Open(2);
  const proto::Tensor whole = Tensor(proto::I64, {kCount});
  std::shared_ptr<Array> array = Upload(whole, values_);
  EXPECT_EQ(resident_bytes(), kBytes / 2);

  proto::Executable executable = Build({whole}, {whole, whole});
  for (proto::Program& program : *executable.mutable_programs()) {
    program.set_donors(0, 0);
    program.set_arena_bytes(1024);
  }
  Execution execution = Run(executable, {array});
  EXPECT_EQ(resident_bytes(), 2 * kBytes);
  array.reset();
  EXPECT_EQ(resident_bytes(), 2 * kBytes);
  execution.results.pop_back();
  EXPECT_EQ(resident_bytes(), kBytes);

  ASSERT_TRUE(Await(*execution.event).ok());
  const Counters counters = client().counters();
  EXPECT_EQ(counters.planned_peak_bytes, 2 * kBytes + 1024);
  EXPECT_NEAR(counters.peak_bytes, counters.planned_peak_bytes, 64);
}

TEST_P(MemoryTest, ReshardingKeepsTheValueAndFreesTheRest) {
  Open(3);
  const int64_t first_parts[] = {kBytes / 7 * 3, kBytes / 5 * 2,
                                 kBytes / 40 * 14};
  for (int dim = 0; dim < 3; ++dim) {
    for (const Split from : {Split(), Split{(dim + 1) % 3}}) {
      const std::shared_ptr<Array> array = Placed(from);
      ASSERT_TRUE(client().Reshard(array, AlongDevices(dim)).ok());
      EXPECT_EQ(array->sharding(), AlongDevices(dim));
      EXPECT_EQ(resident_bytes(), first_parts[dim]);
      EXPECT_NEAR(client().counters().used_bytes, first_parts[dim], 64);
      EXPECT_EQ(Download<int64_t>(array), values_);
    }
  }
}

TEST_P(MemoryTest, ReshardingNeedsNoSpareMemory) {
  Open(2, kBytes + 100);
  const std::shared_ptr<Array> array = Placed();
  ASSERT_TRUE(client().Reshard(array, AlongDevices(2)).ok());
  EXPECT_NEAR(client().counters().used_bytes, kBytes / 2.0, 64);
  EXPECT_EQ(Download<int64_t>(array), values_);
}

TEST_P(MemoryTest, AnArrayStaysWhereItIsWhileItIsLent) {
  Open(2);
  PendingBuffer lent = BufferOf(client(), Placed());
  ASSERT_TRUE(Await(*lent.event).ok());
  const std::shared_ptr<Array> array =
      client().Wrap({proto::I64, {7, 5, 40}}, *lent.buffer);
  EXPECT_TRUE(array->is_lent());
  EXPECT_FALSE(client().Reshard(array, AlongDevices(1)).ok());

  lent.buffer->reset();
  ASSERT_TRUE(client().Reshard(array, AlongDevices(1)).ok());
  EXPECT_EQ(Download<int64_t>(array), values_);
}

TARRY_TEST_ON_EVERY_DEVICE(MemoryTest);

}  // namespace
}  // namespace tarry::runtime
