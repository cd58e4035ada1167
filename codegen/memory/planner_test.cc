#include "codegen/memory/planner.h"

#include <deque>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/format/executable.h"

namespace tarry {
namespace {

using ::testing::ElementsAre;

class PlannerTest : public testing::Test {
 protected:
  enum Kind : uint8_t {
    kLibrary,    // Overwrites nothing, and cannot commit.
    kPointwise,  // May overwrite any operand.
    kExclusive,  // A kernel that overwrites nothing.
    kUpdate,     // Updates its first operand in place.
    kAllReduce,  // Each result may overwrite its own operand.
    kGather,     // These two may overlap.
    kScatter,
  };

  struct TestTask final : Task {
    bool MayOverwrite(int operand, int result) const override {
      return kind == kPointwise || (kind == kAllReduce && operand == result);
    }

    Kind kind = kLibrary;
  };

  // Gives the first result. Each has 64 bytes, unless `bytes` says otherwise.
  BufferId Add(Kind kind, const std::vector<BufferId>& operands,
               int64_t bytes = 64) {
    TestTask& task = tasks_.emplace_back();
    task.kind = kind;
    task.is_barrier = task.always_runs = kind >= kAllReduce;
    task.may_commit = kind != kLibrary && kind < kAllReduce;
    task.may_overlap = kind > kAllReduce;
    task.scatters = kind == kScatter;
    for (const BufferId operand : operands) task.operands.push_back({operand});
    task.results.resize(kind == kAllReduce ? operands.size() : 1);
    for (Access& result : task.results)
      result = {.buffer = table_.Add({bytes}),
                .tied = kind == kUpdate ? 0 : kNone};
    return task.results[0].buffer;
  }

  // The address of each buffer.
  std::vector<std::string> Plan(std::vector<BufferTable::Output> outputs,
                                int64_t budget = 0) {
    table_.outputs = std::move(outputs);
    std::vector<const Task*> tasks;
    tasks.reserve(tasks_.size());
    for (const Task& task : tasks_) tasks.push_back(&task);
    plan_ = *MemoryPlan::Create(table_, tasks, 64, budget);
    std::vector<std::string> addresses(table_.buffers.size());
    for (BufferId id = 0; id < std::ssize(addresses); ++id)
      addresses[id] = ToString(plan_.AddressOf({id}));
    return addresses;
  }

  BufferTable table_;
  const BufferId x_ = table_.AddParameter(64);
  std::deque<TestTask> tasks_;
  MemoryPlan plan_;
};

TEST_F(PlannerTest, TemporariesShareTheArenaAndAnOutputThatIsWrittenLater) {
  table_.AddScalar(4);
  table_.AddScalar(1);
  const BufferId early = Add(kLibrary, {x_});
  const BufferId late = Add(kLibrary, {Add(kLibrary, {x_})});
  EXPECT_THAT(Plan({{Add(kLibrary, {Add(kLibrary, {late, early})})}}),
              ElementsAre("parameter 0", "scalars+0", "scalars+8", "result 0",
                          "arena+0", "arena+64", "arena+0", "result 0"));
  EXPECT_EQ(plan_.arena_bytes(), 128);
}

TEST_F(PlannerTest, AChainOfKernelsRunsInItsOutput) {
  EXPECT_THAT(Plan({{Add(kPointwise, {Add(kPointwise, {x_})})}}),
              ElementsAre("parameter 0", "result 0", "result 0"));
  EXPECT_EQ(plan_.arena_bytes(), 0);
}

// The first value lies in the last output, and is dead before that is written.
TEST_F(PlannerTest, NothingOverwritesALiveOrReturnedValue) {
  const BufferId a = Add(kPointwise, {x_}), b = Add(kPointwise, {a}),
                 c = Add(kExclusive, {a});
  EXPECT_THAT(Plan({{b}, {c}, {Add(kPointwise, {c})}}),
              ElementsAre("parameter 0", "result 2", "result 0", "result 1",
                          "result 2"));
}

TEST_F(PlannerTest, OnlyTheLastWriterTouchesADonor) {
  const BufferId last = Add(kPointwise, {Add(kPointwise, {x_})});
  EXPECT_THAT(Plan({{last}, {last, x_}}),
              ElementsAre("parameter 0", "arena+0", "result 1"));
  EXPECT_THAT(plan_.donors(), ElementsAre(-1, 0));
  EXPECT_FALSE(plan_.commits(0));
  EXPECT_TRUE(plan_.commits(1));
}

TEST_F(PlannerTest, AChainOfUpdatesRunsInItsDonor) {
  EXPECT_THAT(Plan({{Add(kUpdate, {Add(kUpdate, {x_})}), x_}}),
              ElementsAre("parameter 0", "result 0", "result 0"));
  EXPECT_THAT(plan_.donors(), ElementsAre(0));
  EXPECT_TRUE(plan_.commits(0));
}

TEST_F(PlannerTest, ADonorMustBeDeadAndPastAllBarriers) {
  const BufferId updated = Add(kPointwise, {x_});
  Plan({{updated, x_}, {Add(kPointwise, {x_})}});
  EXPECT_THAT(plan_.donors(), ElementsAre(-1, -1));
  Plan({{updated, x_}});
  EXPECT_THAT(plan_.donors(), ElementsAre(0));
  EXPECT_FALSE(plan_.runs(1));
  Add(kAllReduce, {updated});
  Plan({{updated, x_}});
  EXPECT_THAT(plan_.donors(), ElementsAre(-1));
}

TEST_F(PlannerTest, ALibraryOrACopyNeverCommits) {
  const BufferId other = table_.AddParameter(64),
                 product = Add(kLibrary, {other});
  for (const BufferId output :
       {product, Add(kUpdate, {product}), Add(kUpdate, {other}), other}) {
    Plan({{output, x_}});
    EXPECT_THAT(plan_.donors(), ElementsAre(-1)) << output;
  }
}

TEST_F(PlannerTest, AllReducesInPlaceUnlessAnOperandIsReadTwice) {
  const BufferId a = Add(kLibrary, {x_}), b = Add(kLibrary, {x_}),
                 sums = Add(kAllReduce, {x_, a, b, b});
  EXPECT_THAT(Plan({{sums}, {sums + 1}, {sums + 2}, {sums + 3}}),
              ElementsAre("parameter 0", "result 1", "arena+0", "result 0",
                          "result 1", "result 2", "result 3"));
}

TEST_F(PlannerTest, ScratchLastsForOneTask) {
  const BufferId last = Add(kExclusive, {Add(kPointwise, {x_})});
  for (Task& task : tasks_) task.scratch_bytes = 100;
  Plan({{last}});
  EXPECT_EQ(plan_.arena_bytes(), 128 + 64);
}

TEST_F(PlannerTest, EmptyValuesTakeNoMemory) {
  Add(kAllReduce, {table_.AddParameter(0)}, /*bytes=*/0);
  Plan({});
  EXPECT_EQ(plan_.arena_bytes(), 0);
}

TEST_F(PlannerTest, AGatherKeepsItsOperandUntilItsFirstReader) {
  const BufferId part = Add(kLibrary, {x_}), whole = Add(kGather, {part}, 128),
                 beside = Add(kPointwise, {part});
  const auto addresses = Plan({{Add(kLibrary, {whole, beside}, 8)}});
  EXPECT_EQ(plan_.awaited_before(1), 3);
  EXPECT_NE(addresses[beside], addresses[part]);
}

TEST_F(PlannerTest, AGatherIsAwaitedBeforeTheCommit) {
  const BufferId whole = Add(kGather, {x_}, 128);
  const BufferId updated = Add(kPointwise, {Add(kLibrary, {x_})});
  Plan({{updated, x_}, {Add(kLibrary, {whole})}});
  EXPECT_EQ(plan_.awaited_before(0), 2);
}

// Three gradients are computed and scattered in turn.
class ScatterTest : public PlannerTest {
 protected:
  std::vector<int> AwaitedBefore(int64_t budget) {
    std::vector<BufferTable::Output> parts(3);
    for (BufferTable::Output& part : parts)
      part.buffer = Add(kScatter, {Add(kLibrary, {x_}, 1024)});
    Plan(parts, budget);
    const size_t last = tasks_.size() - 1;
    return {plan_.awaited_before(last - 4), plan_.awaited_before(last - 2),
            plan_.awaited_before(last)};
  }
};

TEST_F(ScatterTest, EachIsAwaitedBeforeTheNext) {
  EXPECT_THAT(AwaitedBefore(0), ElementsAre(3, 5, 6));
  EXPECT_EQ(plan_.arena_bytes(), 2048);
}

TEST_F(ScatterTest, NoneOverlapsBeyondTheBudget) {
  EXPECT_THAT(AwaitedBefore(2000), ElementsAre(2, 4, 6));
  EXPECT_EQ(plan_.arena_bytes(), 1024);
}

TEST_F(ScatterTest, OneThatIsFarFromThePeakStillOverlaps) {
  const BufferId part = Add(kScatter, {Add(kLibrary, {x_}, 256)});
  Add(kAllReduce, {Add(kLibrary, {x_}), part});
  EXPECT_THAT(AwaitedBefore(2000), ElementsAre(6, 8, 10));
  EXPECT_EQ(plan_.awaited_before(1), 3);
}

}  // namespace

}  // namespace tarry
