#include "frontend/execute/executor.h"

#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "frontend/execute/alone.h"
#include "frontend/library/test_util.h"
#include "frontend/record/movement.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace tarry::frontend::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int64_t kLimit = 10, kBad = 77;

class FailureTest : public ::testing::Test {
 protected:
  void TearDown() override {
    tarry_set_host(nullptr);
    ExpectOk(tarry_sync(1));
  }

  // Returns the loss.
  Tensor Train(int64_t label) {
    Tensor loss = Checked(Upload({label}), kLimit);
    AddScalarInto(count_, {.integer = 1}, count_);
    MapInto("add", weights_, loss, weights_);
    return loss;
  }

  // How many steps earlier tests have taken.
  static int64_t StepsSoFar() {
    return TryDownload(Checked(Upload({kBad}), kLimit)).completed_steps;
  }

  // Every allocator refuses its 256 TiB, and a scan is never left implicit.
  static Tensor Huge() {
    const Tensor sums = Empty({int64_t{1} << 45});
    const tarry_attribute dim = {.name = "dim",
                                 .kind = TARRY_ATTRIBUTE_INTEGER};
    ExpectOk(Call(
        {Plus(sums, 1)}, {},
        {{"scan", TARRY_I64, sums.sizes, {0}, {Text("combiner", "add"), dim}}},
        sums));
    return sums;
  }

  const Tensor weights_ = Upload({100}), count_ = Upload({0});
};

TEST_F(FailureTest, OnlyWhatDependsOnAFailedCheckIsLost) {
  const tarry_host host = {.source_line = [](char* text, int64_t capacity) {
    std::snprintf(text, capacity, "train.py:7");
  }};
  tarry_set_host(&host);
  const Tensor index = Plus(Upload({1, kBad - 1}), 1);
  const Tensor bad = Plus(Checked(index, kLimit), 1);
  AddScalarInto(weights_, {.integer = 1}, weights_);
  ExpectOk(tarry_sync(0));
  const Tensor later = Plus(index, 1), worse = Plus(bad, 1);
  ExpectOk(tarry_sync(0));

  EXPECT_THAT(Download(later), ElementsAre(3, kBad + 1));
  EXPECT_THAT(Download(weights_), ElementsAre(101));
  for (const Tensor& tensor : {worse, bad, bad, Plus(bad, 2)}) {
    const Outcome outcome = TryDownload(tensor);
    EXPECT_EQ(outcome.code, TARRY_CHECK_FAILED);
    EXPECT_THAT(outcome.message,
                AllOf(HasSubstr("bad index 77"), HasSubstr("train.py:7")));
  }
  Copy(later, bad);
  EXPECT_THAT(Download(bad), ElementsAre(3, kBad + 1));
}

TEST_F(FailureTest, EachOfSeveralFaultsMarksItsOwnValues) {
  const Tensor first = Checked(Upload({11}), kLimit);
  const Tensor good = Checked(Upload({3}), kLimit);
  const Tensor second = Checked(Upload({12}), kLimit);
  EXPECT_THAT(Download(good), ElementsAre(3));
  EXPECT_THAT(TryDownload(second).message, HasSubstr("12"));
  EXPECT_THAT(TryDownload(first).message, HasSubstr("11"));
}

TEST_F(FailureTest, WaitingReportsAFaultOnce) {
  const Tensor bad = Checked(Upload({kBad}), kLimit);
  EXPECT_EQ(Outcome(tarry_sync(1)).code, TARRY_CHECK_FAILED);
  ExpectOk(tarry_sync(1));
  EXPECT_EQ(TryDownload(bad).code, TARRY_CHECK_FAILED);
}

TEST_F(FailureTest, WeightsSurviveABadLabel) {
  const int64_t steps = StepsSoFar();
  for (int64_t label : {1, 2, 3}) {
    Train(label);
    ExpectOk(tarry_mark_step());
  }
  const Tensor loss = Train(kBad);
  const Outcome outcome = TryDownload(loss);
  EXPECT_EQ(outcome.code, TARRY_CHECK_FAILED);
  EXPECT_EQ(outcome.completed_steps, steps + 3);
  EXPECT_THAT(Download(weights_), ElementsAre(106));
  EXPECT_THAT(Download(count_), ElementsAre(3));
  Train(4);
  EXPECT_THAT(Download(weights_), ElementsAre(110));
  EXPECT_EQ(TryDownload(loss).code, TARRY_CHECK_FAILED);
}

TEST_F(FailureTest, ARollbackNeverPassesSilently) {
  const Tensor unrelated = Plus(Upload({5}), 1);
  Train(kBad);
  const Tensor derived = Plus(count_, 1);
  EXPECT_THAT(Download(unrelated), ElementsAre(6));
  AddScalarInto(unrelated, {.integer = 1}, unrelated);
  EXPECT_THAT(TryDownload(derived).message, HasSubstr("earlier values"));
  EXPECT_THAT(Download(count_), ElementsAre(0));
  EXPECT_THAT(Download(unrelated), ElementsAre(6));

  for (const Tensor& written : {count_, weights_}) {
    Train(kBad);
    EXPECT_EQ(TryDownload(written).code, TARRY_CHECK_FAILED);
  }
  Train(kBad);
  EXPECT_EQ(Outcome(tarry_sync(1)).code, TARRY_CHECK_FAILED);
  EXPECT_THAT(Download(count_), ElementsAre(0));
  EXPECT_THAT(Download(weights_), ElementsAre(100));
}

TEST_F(FailureTest, ALoopThatNeverReadsLearnsOfTheError) {
  const int64_t steps = StepsSoFar();
  Outcome outcome(nullptr);
  for (int step = 0; step < 9 && outcome.code == 0; ++step) {
    Train(step == 5 ? kBad : 1);
    outcome = Outcome(tarry_mark_step());
  }
  EXPECT_EQ(outcome.code, TARRY_CHECK_FAILED);
  EXPECT_EQ(outcome.completed_steps, steps + 5);
  EXPECT_THAT(Download(weights_), ElementsAre(105));
  EXPECT_THAT(Download(count_), ElementsAre(5));
  EXPECT_EQ(StepsSoFar(), steps + 5);
}

TEST_F(FailureTest, WritesBeforeTheFaultAreKept) {
  const Tensor made_here = Plus(weights_, 1);
  AddScalarInto(count_, {.integer = 10}, count_);
  AddScalarInto(made_here, {.integer = 10}, made_here);
  MapInto("add", made_here, Train(kBad), made_here);
  EXPECT_EQ(Outcome(tarry_sync(1)).code, TARRY_CHECK_FAILED);
  EXPECT_THAT(Download(count_), ElementsAre(10));
  EXPECT_THAT(Download(made_here), ElementsAre(111));
}

TEST_F(FailureTest, AnUpdateIsUndoneWholeAndNamed) {
  while (tarry_take_undone_update() != 0) continue;
  const int64_t good = tarry_position();
  Train(1);
  ExpectOk(tarry_mark_update(good));
  const int64_t bad = tarry_position();
  AddScalarInto(count_, {.integer = 10}, count_);
  const Tensor loss = Train(kBad), later = Upload({1});
  Outcome outcome(tarry_mark_update(bad));
  if (outcome.code == 0) outcome = Outcome(tarry_sync(1));
  EXPECT_EQ(outcome.code, TARRY_CHECK_FAILED);
  EXPECT_THAT(Download(count_), ElementsAre(1));
  EXPECT_LE(tarry_oldest_open_update(), bad);
  EXPECT_EQ(tarry_take_undone_update(), bad);
  EXPECT_EQ(tarry_take_undone_update(), 0);
  EXPECT_EQ(tarry_storage_fate(loss.storage.get()), TARRY_FATE_FAILED);
  EXPECT_EQ(tarry_storage_fate(later.storage.get()), TARRY_FATE_AFTER_FAILURE);
  EXPECT_EQ(tarry_storage_fate(weights_.storage.get()), TARRY_FATE_SOUND);
}

TEST_F(FailureTest, AValueThatFailedEarlierCannotSpoilWeights) {
  const Tensor bad = Checked(Upload({kBad}), kLimit);
  EXPECT_EQ(TryDownload(bad).code, TARRY_CHECK_FAILED);
  MapInto("add", weights_, bad, weights_);
  EXPECT_EQ(Outcome(tarry_mark_step()).code, TARRY_CHECK_FAILED);
  EXPECT_THAT(Download(weights_), ElementsAre(100));
}

TEST_F(FailureTest, AHugeTensorTakesNothingElseWithIt) {
  const Tensor before = Plus(weights_, 1), huge = Huge();
  AddScalarInto(count_, {.integer = 1}, count_);
  const Tensor after = Plus(before, 1);
  EXPECT_THAT(Download(after), ElementsAre(102));
  EXPECT_THAT(Download(before), ElementsAre(101));
  EXPECT_THAT(Download(count_), ElementsAre(1));
  EXPECT_EQ(TryDownload(Strided(huge, {1}, {1}, 0)).code, TARRY_OUT_OF_MEMORY);
}

TEST_F(FailureTest, WeightsSurviveALackOfMemory) {
  const Tensor huge = Huge();
  AddScalarInto(count_, {.integer = 1}, count_);
  MapInto("add", weights_, Strided(huge, {1}, {1}, 5), weights_);
  EXPECT_EQ(Outcome(tarry_sync(1)).code, TARRY_OUT_OF_MEMORY);
  EXPECT_THAT(Download(weights_), ElementsAre(100));
  EXPECT_THAT(Download(count_), ElementsAre(0));
}

// Devices that accept no executable with a result of 13 elements.
class FussyClient : public runtime::Client {
 public:
  const proto::Target& target() const override { return real_->target(); }
  std::vector<std::string> device_names() const override { return {}; }
  absl::StatusOr<std::shared_ptr<runtime::Array>> Upload(
      const Type& type, const void* data) override {
    return real_->Upload(type, data);
  }
  absl::StatusOr<std::shared_ptr<runtime::Array>> UploadPart(
      const Type&, int64_t, const void*) override {
    return nullptr;
  }
  absl::StatusOr<std::shared_ptr<runtime::Array>> Duplicate(
      const runtime::Array&) override {
    return nullptr;
  }
  Download StartDownload(std::shared_ptr<runtime::Array> array,
                         uint64_t) override {
    return real_->StartDownload(std::move(array));
  }
  absl::StatusOr<std::shared_ptr<runtime::LoadedExecutable>> Load(
      proto::Executable executable) override {
    for (const proto::Tensor& result : executable.results()) {
      if (result.sizes(0) == 13) return absl::InternalError("unlucky");
    }
    return real_->Load(std::move(executable));
  }
  absl::StatusOr<runtime::Execution> Execute(
      std::shared_ptr<runtime::LoadedExecutable> executable,
      std::vector<std::shared_ptr<runtime::Array>> arguments,
      std::vector<uint64_t> scalars, const runtime::ExecuteOptions&) override {
    return real_->Execute(std::move(executable), std::move(arguments),
                          std::move(scalars));
  }
  void Recover() override { real_->Recover(); }
  Memory memory() const override { return real_->memory(); }
  absl::Status MeasureFreeMemory() override { return absl::OkStatus(); }
  absl::Status Reshard(const std::shared_ptr<runtime::Array>& array,
                       const Sharding& sharding) override {
    return real_->Reshard(array, sharding);
  }
  runtime::Device& first_device() const override {
    return real_->first_device();
  }
  runtime::Allocator& host_allocator() const override {
    return real_->host_allocator();
  }
  absl::StatusOr<std::shared_ptr<runtime::Array>> UploadInPlace(
      const Type&, runtime::Buffer) override {
    return nullptr;
  }
  std::shared_ptr<runtime::Array> Stage(const Type&, runtime::Buffer) override {
    return nullptr;
  }
  std::shared_ptr<runtime::Array> Wrap(const Type&, runtime::Buffer) override {
    return nullptr;
  }
  std::shared_ptr<runtime::Event> Visit(const std::shared_ptr<runtime::Array>&,
                                        const Visitor&) override {
    return nullptr;
  }
  runtime::Counters counters() const override { return {}; }
  void ResetCounters() override {}
  void ResetPeak() override {}

 private:
  std::unique_ptr<runtime::Client> real_ = *runtime::Client::Create({});
};

class FussyProvider : public DeviceProvider {
 public:
  absl::StatusOr<std::unique_ptr<runtime::Client>> OpenClient(
      Session&) override {
    return std::make_unique<FussyClient>();
  }
  std::unique_ptr<Coordinator> MakeCoordinator(Executor& executor) override {
    return std::make_unique<AloneCoordinator>(executor,
                                              executor.devices().cache);
  }
};

TEST(ExecutorTest, AFailedCompilationLosesOnlyItsOwnResults) {
  Session session;
  FussyProvider provider;
  Journal journal;
  Recorder recorder;
  Executor executor(recorder, journal, provider);
  ASSERT_TRUE(executor.Start(session).ok());
  std::vector<Hold> values;
  for (int64_t size : {11, 12, 13, 14}) {
    values.emplace_back(Zeros(recorder.tape, {proto::I32, {size}}));
  }
  executor.Submit(recorder.tape.Cut(), {});
  ASSERT_TRUE(executor.Drain(session).ok());
  for (const Hold& value : values) {
    EXPECT_EQ(value->array == nullptr, value->type.sizes[0] == 13);
  }
  ASSERT_NE(values[2]->fault, nullptr);
  EXPECT_EQ(values[2]->fault->status.message(), "unlucky");
  EXPECT_THAT(journal.Report(), HasSubstr("unlucky"));
}

}  // namespace
}  // namespace tarry::frontend::test
