// What a deterministic executable may ask of a GPU's libraries.

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/matrix.h"
#include "runtime/test_util.h"

namespace tarry::runtime {
namespace {

using testing::HasSubstr;
using testing::Not;

class DeterminismTest : public DeviceTest {
 protected:
  static constexpr int64_t kElements = 512 * 512;

  void SetUp() override {
    setenv("TARRY_CACHE_DIR", testing::TempDir().c_str(), /*replace=*/1);
    Open(1);
  }

  void TearDown() override {
    for (const char* name :
         {"TARRY_CACHE_DIR", "SIM_GPU_JOURNAL", "SIM_GPU_ONLY_ATOMICS"}) {
      unsetenv(name);
    }
  }

  // The simulator's journal of one execution of `step`.
  std::string JournalOf(const proto::Step& step, bool deterministic) const {
    const std::string path = testing::TempDir() + "/journal";
    std::filesystem::remove(path);
    setenv("SIM_GPU_JOURNAL", path.c_str(), /*replace=*/1);
    const proto::Tensor tensor = Tensor(proto::F32, {kElements});
    proto::Executable executable = Build({tensor}, {tensor}, {step});
    executable.mutable_target()->set_deterministic(deterministic);
    Compute(executable, {Upload(tensor, std::vector<float>(kElements))});
    return ReadFile(path);
  }
};
INSTANTIATE_TEST_SUITE_P(Devices, DeterminismTest,
                         testing::Values(proto::Target::CUDA));

TEST_P(DeterminismTest, NeitherTimesAlgorithmsNorRecallsAWinner) {
  proto::Step step;
  proto::Matmul& call = *step.mutable_matmul();
  call.set_dtype(proto::F32);
  call.set_tunable(true);
  *call.mutable_lhs() = *call.mutable_result() = DenseMatrix(256, 512);
  *call.mutable_rhs() = DenseMatrix(512, 512);
  *call.mutable_result()->mutable_address() = Result(0);
  EXPECT_THAT(JournalOf(step, false), HasSubstr(R"("algorithm": 1)"));

  const std::string journal = JournalOf(step, true);
  EXPECT_THAT(journal, HasSubstr(R"("algorithm": 0)"));
  EXPECT_THAT(journal, Not(HasSubstr(R"("algorithm": 1)")));
  EXPECT_THAT(journal, HasSubstr(R"("reduction_schemes": 2)"));
}

TEST_P(DeterminismTest, DoesWithoutCudnnRatherThanUseAtomics) {
  proto::Step step;
  proto::Convolution& call = *step.mutable_convolution();
  call.set_kind(proto::Convolution::FILTER);
  call.set_dtype(proto::F32);
  call.set_tunable(true);
  call.set_groups(1);
  call.add_strides(1);
  call.add_padding(0);
  call.add_dilations(1);
  *call.mutable_input() = *call.mutable_output() = DenseMatrix(1, 8);
  *call.mutable_filter() = DenseMatrix(1, 1);
  *call.mutable_filter()->mutable_address() = Result(0);
  setenv("SIM_GPU_ONLY_ATOMICS", "1", /*replace=*/1);
  constexpr char kCudnn[] = R"("what": "convolution")";
  EXPECT_THAT(JournalOf(step, false), HasSubstr(kCudnn));
  EXPECT_THAT(JournalOf(step, true), Not(HasSubstr(kCudnn)));
}

}  // namespace
}  // namespace tarry::runtime
