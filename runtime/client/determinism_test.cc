// What a deterministic executable may ask of a GPU's libraries.

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/client/test_util.h"
#include "runtime/device/contractions.h"
#include "support/routines.h"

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
    executable.mutable_target()->mutable_options()->set_deterministic(
        deterministic);
    Compute(executable, {Upload(tensor, std::vector<float>(kElements))});
    return ReadFile(path);
  }
};
INSTANTIATE_TEST_SUITE_P(Devices, DeterminismTest,
                         testing::Values(proto::Hardware::CUDA));

TEST_P(DeterminismTest, NeitherTimesAlgorithmsNorRecallsAWinner) {
  proto::Step step;
  step.mutable_call()->set_routine(kMatmul);
  step.mutable_call()->set_tunable(true);
  *step.add_operands() = DenseOperand(proto::F32, {{256, 512}});
  *step.add_operands() = DenseOperand(proto::F32, {{512, 512}});
  *step.add_results() = DenseOperand(proto::F32, {{256, 512}}, Result(0));
  EXPECT_THAT(JournalOf(step, false), HasSubstr(R"("algorithm": 1)"));

  const std::string journal = JournalOf(step, true);
  EXPECT_THAT(journal, HasSubstr(R"("algorithm": 0)"));
  EXPECT_THAT(journal, Not(HasSubstr(R"("algorithm": 1)")));
  EXPECT_THAT(journal, HasSubstr(R"("reduction_schemes": 2)"));
}

TEST_P(DeterminismTest, DoesWithoutCudnnRatherThanUseAtomics) {
  proto::Step step;
  step.mutable_call()->set_routine(kConvolutionFilterGradient);
  step.mutable_call()->set_tunable(true);
  for (const char* name : {"groups", "strides", "dilations"})
    SetParameter(step, name, {{1}});
  SetParameter(step, "padding", {{0}});
  *step.add_operands() = *step.add_operands() =
      DenseOperand(proto::F32, {{1, 1, 8}});
  *step.add_results() = DenseOperand(proto::F32, {{1, 1, 1}}, Result(0));
  setenv("SIM_GPU_ONLY_ATOMICS", "1", /*replace=*/1);
  constexpr char kCudnn[] = R"("what": "convolution")";
  EXPECT_THAT(JournalOf(step, false), HasSubstr(kCudnn));
  EXPECT_THAT(JournalOf(step, true), Not(HasSubstr(kCudnn)));
}

}  // namespace
}  // namespace tarry::runtime
