// Fused and unfused, sharded and whole, on whichever devices: all must give the
// reference's results. CONFORMANCE_SEEDS=FIRST:END chooses other graphs.

#include "tests/conformance/random_graph.h"

#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "passes/contractions/expand.h"
#include "passes/contractions/layout.h"
#include "passes/simplify/simplify.h"
#include "runtime/format/executable.h"

namespace tarry::conformance {
namespace {

auto Seeds(const char* usual) {
  const char* text = std::getenv("CONFORMANCE_SEEDS");
  const std::pair<std::string, std::string> range =
      absl::StrSplit(text != nullptr ? text : usual, ':');
  uint64_t first = 0, end = 0;
  QCHECK(absl::SimpleAtoi(range.first, &first) &&
         absl::SimpleAtoi(range.second, &end))
      << "CONFORMANCE_SEEDS must be FIRST:END";
  return testing::Range(first, end);
}

void CheckConforms(uint64_t seed, Data data) {
  const bool several = MeshOf(Devices::Get().client().target()).size() > 1;
  std::vector<Mode> modes = {kFused, kUnfused, several ? kWhole : kDirect};
  if (several) modes.push_back(kFrugal);
  RandomGraph graph(seed, /*large=*/seed % 10 == 9, data);
  const testing::AssertionResult whole = graph.Conforms(graph.results(), modes);
  if (whole) return;
  // Reports the shortest beginning of the graph that fails, if one does.
  for (mlir::Value step : graph.steps()) {
    ASSERT_TRUE(graph.Conforms(step, modes));
  }
  FAIL() << whole.message();
}

class RandomGraphTest : public testing::TestWithParam<uint64_t> {};

TEST_P(RandomGraphTest, Conforms) { CheckConforms(GetParam(), Data::kTame); }

TEST_P(RandomGraphTest, ConformsOnExtremeData) {
  CheckConforms(GetParam(), Data::kExtreme);
}

INSTANTIATE_TEST_SUITE_P(, RandomGraphTest, Seeds("0:40"),
                         testing::PrintToStringParamName());

// Compiles no kernel, so it can afford many more graphs.
class GraphPassTest : public testing::TestWithParam<uint64_t> {};

TEST_P(GraphPassTest, KeepsTheResults) {
  PassOptions options;
  options.device.channels_last_filters = GetParam() % 2 == 0;
  if (GetParam() % 3 != 0) {
    options.device.matmul_dtypes =
        options.device.convolution_dtypes = {proto::F32};
  }
  for (const Data data : {Data::kTame, Data::kExtreme}) {
    RandomGraph graph(GetParam(), /*large=*/false, data);
    EXPECT_TRUE(
        graph.Survives(graph.results(), [&](mlir::func::FuncOp function) {
          Simplify(function);
          ExpandContractions(function, options);
          AssignLayouts(function, options);
        }));
  }
}

INSTANTIATE_TEST_SUITE_P(, GraphPassTest, Seeds("0:200"),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tarry::conformance
