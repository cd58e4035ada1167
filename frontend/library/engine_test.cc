#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <numbers>
#include <thread>
#include <vector>

#include "frontend/execute/cut_policy.h"
#include "frontend/library/test_util.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace tarry::frontend::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::ExitedWithCode;
using ::testing::HasSubstr;

class EngineTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ExpectOk(tarry_sync(1));
    ExpectOk(tarry_reset_metrics());
  }
  void TearDown() override { tarry_set_host(nullptr); }
};

TEST_F(EngineTest, NamesWhatIsWrongWithAFunction) {
  const Tensor a = Empty({2}), b = Empty({3});
  const auto error = [&](const TestStep& step) {
    const Outcome outcome(Call({a, b}, {}, {step}, a));
    EXPECT_EQ(outcome.code, TARRY_INVALID_ARGUMENT);
    return outcome.message;
  };
  const tarry_attribute add = Text("function", "add");
  EXPECT_THAT(error({"map", TARRY_I64, {2}, {0, 1}, {add}}),
              AllOf(HasSubstr("'test'"), HasSubstr("map(i64[2], i64[3])"),
                    HasSubstr("must keep the shape")));
  EXPECT_THAT(error({"map", TARRY_I64, {2}, {0, 2}, {add}}),
              HasSubstr("value 2"));
  EXPECT_THAT(error({"map", TARRY_I64, {2}, {0, 0}}), HasSubstr("'function'"));
  EXPECT_THAT(error({"map", TARRY_I64, {2}, {0}, {Text("function", "sing")}}),
              HasSubstr("unknown function 'sing'"));
  EXPECT_THAT(error({"reshape", TARRY_I64, {2}, {0}, {add}}),
              HasSubstr("attribute 'function'"));
  EXPECT_THAT(error({"reshape", TARRY_I64, {2}}), HasSubstr("operand"));
  EXPECT_THAT(error({"reshape", TARRY_I64, {-2}, {0}}), HasSubstr("negative"));
  EXPECT_THAT(error({"result", TARRY_I64, {2}, {0}}),
              HasSubstr("follow its call"));
  EXPECT_THAT(error({"all_gather", TARRY_I64, {2}, {0}}),
              HasSubstr("no such primitive"));
}

// With queries of 0, each row of attention is the mean of the values it sees.
TEST_F(EngineTest, ACallHasParametersAndSeveralResults) {
  const Longs rows = {1, 2, 1, 1};
  const auto attend = [&](const char* routine, int32_t result,
                          const Longs& sizes) {
    const tarry_attribute causal = {.name = "causal",
                                    .kind = TARRY_ATTRIBUTE_INTEGER,
                                    .scalar = {.integer = 1}};
    const tarry_attribute zero = {.name = "value",
                                  .kind = TARRY_ATTRIBUTE_ELEMENT};
    const Tensor output = Empty({2}, TARRY_F32);
    ExpectOk(Call({Upload({2, 6})}, {},
                  {{"map", TARRY_F32, {2}, {0}, {Text("function", "convert")}},
                   {"reshape", TARRY_F32, rows, {1}},
                   {"constant", TARRY_F32, rows, {}, {zero}},
                   {"constant", TARRY_F32, {}, {}, {zero}},
                   {"call",
                    TARRY_F32,
                    rows,
                    {3, 3, 2, 4},
                    {Text("routine", routine), causal}},
                   {"result", TARRY_F32, sizes, {5}},
                   {"reshape", TARRY_F32, {2}, {5 + result}}},
                  output));
    std::vector<float> values(2);
    const tarry_view view = output.view();
    const Outcome outcome(tarry_read(&view, values.data()));
    return std::pair(values, outcome.message);
  };
  EXPECT_THAT(attend("attention", 0, {1, 1, 2}).first, ElementsAre(2, 4));
  EXPECT_THAT(attend("attention", 1, {1, 1, 2}).first,
              ElementsAre(0, testing::FloatEq(std::numbers::ln2_v<float>)));
  EXPECT_THAT(attend("attention", 0, {3}).second,
              HasSubstr("'attention' needs"));
  EXPECT_THAT(attend("convolution", 0, {3}).second,
              HasSubstr("'convolution' needs"));
  for (const char* name :
       {"shuffle", "attention.typo", "convolution.typo", "matmul.typo"}) {
    EXPECT_THAT(attend(name, 0, {1, 1, 2}).second,
                HasSubstr(absl::StrCat("no routine '", name, "'")));
  }
}

TEST_F(EngineTest, ScalarsArriveInTheirDtype) {
  const auto bits = [](tarry_dtype dtype) {
    const Tensor x = Empty({}, dtype);
    AddScalarInto(x, {.real = 1.5}, x);
    uint64_t result = 0;
    const tarry_view view = x.view();
    ExpectOk(tarry_read(&view, &result));
    return result;
  };
  EXPECT_EQ(bits(TARRY_F16), 0x3E00);
  EXPECT_EQ(bits(TARRY_BF16), 0x3FC0);
  EXPECT_EQ(bits(TARRY_F32), 0x3FC00000);
  EXPECT_EQ(bits(TARRY_F64), 0x3FF8000000000000);
}

TEST_F(EngineTest, ATrainingStepIsCompiledTwiceAndNoMore) {
  const Tensor weights = Upload({0, 0, 0, 0, 0, 0, 0});
  for (int64_t step = 0; step < 6; ++step) {
    for (int64_t i = 0; i < step; ++i) Plus(weights, i);  // Dead.
    MapInto("add", weights, Plus(Upload(Longs(7, 1)), step), weights);
    ExpectOk(tarry_mark_step());
  }
  EXPECT_THAT(Download(weights), Each(21));
  EXPECT_EQ(Metrics().graphs_compiled, 2);
  EXPECT_EQ(Metrics().executions, 6);
  EXPECT_THAT(Explain(), AllOf(HasSubstr("at the end of a training step"),
                               HasSubstr("optimise it because it repeats")));
}

TEST_F(EngineTest, SimilarSizesShareAPaddedGraph) {
  for (int64_t size : {21, 22, 23, 24, 25, 26, 26, 27}) {
    const Tensor x = Plus(Plus(Plus(Upload(Longs(size, 1)), 1), 1), 1);
    ExpectOk(tarry_mark_step());
    EXPECT_THAT(Download(x), Each(4));
  }
  // Two are exact. The padded one serves the rest, unfused and then optimised.
  EXPECT_EQ(Metrics().graphs_compiled, 4);
  EXPECT_THAT(Explain(), HasSubstr("once because it was padded"));
}

TEST_F(EngineTest, SizesThatRepeatByChanceAreNotOptimised) {
  // These are too far apart to be padded.
  for (int64_t size : {2, 6, 18, 54, 162, 486, 486, 1458}) {
    const Tensor x = Plus(Plus(Plus(Plus(Upload(Longs(size, 1)), 1), 1), 1), 1);
    ExpectOk(tarry_mark_step());
    EXPECT_THAT(Download(x), Each(5));
  }
  EXPECT_EQ(Metrics().graphs_compiled, 7);
  EXPECT_THAT(Explain(), HasSubstr("took i64[1458] instead of i64[486]"));
}

TEST_F(EngineTest, AHugeIntermediateIsFusedAtOnce) {
  constexpr int64_t kSide = 6000;
  const Tensor x = Upload(Longs(kSide, 1)), sums = Empty({kSide});
  const Longs rows = {1};
  ExpectOk(Call({Plus(Strided(x, {kSide, kSide}, {0, 1}, 0), 1)}, {},
                {{"reduce",
                  TARRY_I64,
                  {kSide},
                  {0},
                  {Text("combiner", "add"), Integers("dims", rows)}}},
                sums));
  EXPECT_THAT(Download(sums), Each(2 * kSide));
  EXPECT_LT(Metrics().peak_bytes, kSide * kSide);
}

TEST_F(EngineTest, TheCacheForgetsOnlyGraphsThatGoUnused) {
  // The bits of `number` choose the ops, so no padded graph serves two numbers.
  const auto compiles = [](int64_t number) {
    const int64_t before = Metrics().graphs_compiled;
    const Tensor x = Plus(Upload(Longs(3, 1)), 1);
    for (; number > 0; number /= 2)
      MapInto(number % 2 ? "max" : "min", x, x, x);
    EXPECT_THAT(Download(x), Each(2));
    return Metrics().graphs_compiled != before;
  };
  for (int64_t number = 1000; number < 2100; ++number) {
    compiles(number);
    if (number == 1500) EXPECT_FALSE(compiles(1000));
  }
  EXPECT_FALSE(compiles(1000));
  EXPECT_TRUE(compiles(1001));
}

TEST_F(EngineTest, UpdatesInPlaceReuseMemoryUnlessItIsShared) {
  constexpr int64_t kCount = 1 << 18, kBytes = 8 * kCount;
  const Tensor x = Plus(Empty({kCount}), 0);
  const auto update = [&] {
    AddScalarInto(x, {.integer = 1}, x);
    ExpectOk(tarry_mark_step());
  };
  for (int i = 0; i < 4; ++i) update();
  ExpectOk(tarry_reset_metrics());
  update();
  EXPECT_LT(Metrics().peak_bytes, kBytes * 3 / 2);

  const Tensor snapshot = Empty({kCount});
  Copy(x, snapshot);
  update();
  EXPECT_THAT(Download(x), Each(6));
  EXPECT_THAT(Download(snapshot), Each(5));
}

TEST_F(EngineTest, ALongLoopIsCutIntoEqualPieces) {
  constexpr int64_t kRounds = CutPolicy::kLongestTape;
  Tensor x = Upload({0, 1});
  for (int64_t i = 0; i < kRounds; ++i) {
    MapInto("max", x, x, Empty({2}));  // Dead.
    MapInto("min", x, x, Empty({2}));
    x = Plus(x, 1);
  }
  EXPECT_THAT(Download(x), ElementsAre(kRounds, kRounds + 1));
  EXPECT_GT(Metrics().executions, 10);
  EXPECT_LE(Metrics().graphs_compiled, 5);
}

TEST_F(EngineTest, AccumulatingMoreBatchesTakesNoMoreMemory) {
  constexpr int64_t kCount = 1 << 13;
  const Tensor total = Empty({kCount});
  for (int batch = 0; batch < 64; ++batch) {
    const Tensor input = Upload(Longs(kCount, 1));
    for (int layer = 0; layer < 8; ++layer) MapInto("add", total, input, total);
  }
  EXPECT_THAT(Download(total), Each(64 * 8));
  EXPECT_LE(Metrics().peak_bytes, 8 * kCount * 8);
  EXPECT_LE(Metrics().graphs_compiled, 4);
}

TEST_F(EngineTest, ThreadsShareTheTape) {
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int64_t id = 0; id < 3; ++id) {
    threads.emplace_back([id] {
      const Tensor x = Upload({id});
      for (int64_t i = 1; i <= 40; ++i) {
        AddScalarInto(x, {.integer = 1}, x);
        EXPECT_THAT(Download(x), ElementsAre(id + i));
      }
    });
  }
}

TEST_F(EngineTest, AnInterruptedWaitCanBeResumed) {
  static int blocked = 0;
  const tarry_host host = {
      .begin_blocking = []() -> void* { return ++blocked, nullptr; },
      .end_blocking = [](void*) { --blocked; },
      .interrupted = [] { return blocked; }};
  tarry_set_host(&host);
  const Tensor x = Empty({1 << 20}), first = Strided(x, {1}, {1}, 0);
  int64_t total = 0;
  Outcome outcome(nullptr);
  // Doubles the work until a wait lasts long enough to be polled.
  for (int64_t rounds = 16; outcome.code == 0 && rounds < 4096; rounds *= 2) {
    for (int64_t i = 0; i < rounds; ++i) AddScalarInto(x, {.integer = 1}, x);
    total += rounds;
    outcome = TryDownload(first);
  }
  EXPECT_EQ(outcome.code, TARRY_INTERRUPTED);
  EXPECT_EQ(blocked, 0);
  tarry_set_host(nullptr);
  EXPECT_THAT(Download(first), ElementsAre(total));
}

TEST_F(EngineTest, AForkedChildGetsAnErrorAndCanExit) {
  Tensor x = Plus(Upload({1}), 1);
  ExpectOk(tarry_sync(0));
  const pid_t child = fork();
  if (child == 0) {
    const Outcome outcome = TryDownload(x);
    x = {};
    tarry_shutdown();
    _exit(outcome.code);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_TRUE(ExitedWithCode(TARRY_UNAVAILABLE)(status));
  EXPECT_THAT(Download(x), ElementsAre(2));
}

[[noreturn]] void ExitWith(const Outcome& outcome) {
  std::fputs(outcome.message.c_str(), stderr);
  std::exit(outcome.code);
}

TEST(FreshProcessTest, ABadSettingIsNamed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const char* name : {"TARRY_OPTIMIZE", "TARRY_SHARDING", "TARRY_DUMP_DIR",
                           "TARRY_CACHE_DIR"}) {
    const auto run = [&] {
      setenv(name, "/dev/null/x", 1);
      ExitWith(TryDownload(Plus(Empty({1}), 1)));
    };
    EXPECT_EXIT(run(), ExitedWithCode(TARRY_INVALID_ARGUMENT), name);
  }
}

TEST(FreshProcessTest, CallsAfterShutdownAreHarmless) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [] {
    Tensor x = Upload({1}), pending = Plus(x, 1);
    tarry_shutdown();
    tarry_shutdown();
    pending = {};
    ExitWith(TryDownload(x));
  };
  EXPECT_EXIT(run(), ExitedWithCode(TARRY_UNAVAILABLE), "shut down");
}

}  // namespace
}  // namespace tarry::frontend::test
