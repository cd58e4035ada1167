#include "runtime/client/client.h"

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/client/test_util.h"

namespace tarry::runtime {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Values = std::vector<int64_t>;

constexpr int64_t kOrigin = 77;

class ClientTest : public DeviceTest {
 protected:
  const proto::Tensor weights_ = Tensor(proto::I64, {3});
  const proto::Tensor labels_ = Tensor(proto::I64, {4}, {.dim = 0});

  // Checks that no label is negative, and then adds a scalar to the weights in
  // place. On several devices a collective lies between the two.
  proto::Executable TrainingStep() const {
    const int device_count = client().target().topology().devices_per_host();
    proto::Executable executable = Build({weights_, labels_}, {weights_});
    executable.set_scalar_count(1);
    for (const char* name : {"check", "add"}) {
      proto::Kernel& kernel = *executable.add_kernels();
      kernel.set_name(name);
      kernel.set_code(ReadFile(GetParam() == proto::Hardware::CPU
                                   ? "runtime/client/kernels.o"
                                   : "runtime/client/kernels.ptx"));
    }
    for (int i = 0; i < device_count; ++i) {
      proto::Program& program = *executable.mutable_programs(i);
      const auto launch = [&](int kernel, const proto::Address& values,
                              int64_t count) {
        proto::Launch& step = *program.add_steps()->mutable_launch();
        step.set_kernel(kernel);
        *step.add_buffers() = values;
        *step.add_buffers() = At(proto::Address::SCALARS);
        *step.add_buffers() = At(proto::Address::FAULT);
        step.add_integers(1);
        step.set_tasks(count);
        step.set_threads(1);
      };
      program.add_checks()->set_message("another check");
      program.add_checks()->set_message("label {} is bad");
      program.mutable_checks(1)->set_origin(kOrigin);
      launch(0, Parameter(1), ShardRange(4, 1, i, device_count).size);
      if (device_count > 1) {
        proto::Step& step = *program.add_steps() =
            CollectiveStep(proto::Collective::ALL_REDUCE);
        *step.add_operands() = DenseOperand(proto::U8, {}, Parameter(0));
        *step.add_results() =
            DenseOperand(proto::U8, {}, At(proto::Address::ARENA));
      }
      program.set_arena_bytes(64);
      program.set_first_commit_step(program.steps_size());
      launch(1, Result(0), 3);
      program.set_donors(0, 0);
      program.set_dot_flops(int64_t{10} * (i + 1));
    }
    return executable;
  }

  Execution Train(const std::shared_ptr<Array>& weights, const Values& labels,
                  uint64_t amount) const {
    return Run(TrainingStep(), {weights, Upload(labels_, labels)}, {amount});
  }

  // The same with nothing split, so that all devices have one program.
  Execution TrainWhole(const std::shared_ptr<Array>& weights,
                       const Values& labels, uint64_t amount) const {
    proto::Executable executable = TrainingStep();
    const proto::Tensor whole = Tensor(proto::I64, {4});
    *executable.mutable_parameters(1) = whole;
    for (proto::Program& program : *executable.mutable_programs()) {
      program.mutable_steps()->DeleteSubrange(1, 1);
      program.mutable_steps(0)->mutable_launch()->set_tasks(4);
      program.set_first_commit_step(1);
      program.clear_dot_flops();
    }
    return Run(executable, {weights, Upload(whole, labels)}, {amount});
  }

  // Shows the copies of `weights` on all devices, added up.
  Values SumOfCopies(const std::shared_ptr<Array>& weights) const {
    proto::Step step = CollectiveStep(proto::Collective::ALL_REDUCE);
    *step.add_operands() = DenseOperand(proto::I64, {{3}}, Parameter(0));
    *step.add_results() = DenseOperand(proto::I64, {{3}}, Result(0));
    return Download<int64_t>(
        Compute(Build({weights_}, {weights_}, {step}), {weights})[0]);
  }

  std::shared_ptr<Array> Weights() const {
    return Upload(weights_, Values{1, 2, 3});
  }
};
TARRY_TEST_ON_EVERY_DEVICE(ClientTest);

TEST_P(ClientTest, ArraysSurviveEverySharding) {
  Open(3);
  for (const auto& [sizes, split] :
       std::vector<std::pair<Sizes, Split>>{{{}, {}},
                                            {{2, 5}, {}},
                                            {{2, 5}, {.dim = 0}},
                                            {{2, 5}, {.dim = 1}},
                                            {{2, 8, 3}, {.dim = 1, .unit = 2}},
                                            {{0, 5}, {.dim = 1}},
                                            {{4, 0}, {.dim = 0}}}) {
    const proto::Tensor tensor = Tensor(proto::I64, sizes, split);
    Values values(*DenseBytes(proto::U8, sizes));
    std::iota(values.begin(), values.end(), 1);
    const auto array = Upload(tensor, values);
    EXPECT_EQ(array->sharding(), std::nullopt);
    EXPECT_EQ(Download<int64_t>(array), values);
    Compute(Build({tensor}, {}), {array});
    EXPECT_EQ(array->sharding(), ShardingOf(tensor));
    EXPECT_EQ(Download<int64_t>(array), values);
  }
}

TEST_P(ClientTest, AFailedCheckChangesNothingUntilRecovery) {
  for (int device_count : {1, 3, 5}) {
    Open(device_count);
    const Execution good = Train(Weights(), {0, 1, 2, 3}, 10);
    const Execution bad = Train(good.results[0], {0, 1, 2, -9}, 100);
    const Execution later = Train(bad.results[0], {-1, 1, 2, 3}, 1000);
    const Execution unchecked = Run(Build({}, {}), {});

    EXPECT_EQ(Await(*good.event), absl::OkStatus());
    EXPECT_EQ(Await(*bad.event), absl::OutOfRangeError("label -9 is bad"));
    EXPECT_EQ(bad.event->failed_check(), kOrigin);
    EXPECT_TRUE(absl::IsAborted(Await(*later.event)));
    EXPECT_EQ(later.event->failed_check(), std::nullopt);
    EXPECT_TRUE(absl::IsAborted(Await(*unchecked.event)));
    EXPECT_THAT(Download<int64_t>(good.results[0]), ElementsAre(11, 12, 13));

    client().Recover();
    const Execution again = Train(good.results[0], {0, 1, 2, 3}, 5);
    EXPECT_THAT(Download<int64_t>(again.results[0]), ElementsAre(16, 17, 18));
    EXPECT_EQ(client().counters().executions, 2);
  }
}

// CPU devices leave whole steps to the first of them.
TEST_P(ClientTest, WholeAndSplitStepsAlternateWithoutWaiting) {
  Open(3);
  std::shared_ptr<Array> weights = Weights();
  std::vector<std::shared_ptr<Event>> events;
  for (int turn = 0; turn < 60; ++turn) {
    const Execution step = turn % 5 < 2 || turn % 7 == 0
                               ? TrainWhole(weights, {0, 1, 2, 3}, 1)
                               : Train(weights, {0, 1, 2, 3}, 1);
    weights = step.results[0];
    events.push_back(step.event);
  }
  const Execution last = TrainWhole(weights, {0, 1, 2, 3}, 40);
  EXPECT_EQ(Await(*last.event), absl::OkStatus());
  for (const auto& event : events)
    EXPECT_TRUE(event->Wait(absl::ZeroDuration()));
  EXPECT_THAT(SumOfCopies(last.results[0]), ElementsAre(303, 306, 309));
}

TEST_P(ClientTest, AFailedWholeStepLosesNoDevicesWeights) {
  Open(3);
  for (const bool trained_before : {false, true}) {
    std::shared_ptr<Array> weights = Weights();
    if (trained_before)
      weights = TrainWhole(weights, {0, 1, 2, 3}, 0).results[0];
    const Execution bad = TrainWhole(Weights(), {0, 1, 2, -9}, 100);
    const Execution whole = TrainWhole(weights, {0, 1, 2, 3}, 100);
    const Execution split = Train(weights, {0, 1, 2, 3}, 100);
    EXPECT_EQ(Await(*bad.event), absl::OutOfRangeError("label -9 is bad"));
    EXPECT_TRUE(absl::IsAborted(Await(*whole.event)));
    EXPECT_TRUE(absl::IsAborted(Await(*split.event)));
    client().Recover();
    EXPECT_THAT(SumOfCopies(Train(weights, {0, 1, 2, 3}, 10).results[0]),
                ElementsAre(33, 36, 39));
  }
}

TEST_P(ClientTest, OneDeviceOutOfMemoryStopsThemAll) {
  for (int device_count : {1, 3}) {
    Open(device_count, /*memory_limit=*/4096);
    proto::Executable greedy = TrainingStep();
    greedy.mutable_programs(device_count - 1)->set_arena_bytes(8192);
    const auto weights = Weights();
    const auto labels = Upload(labels_, Values{0, 1, 2, 3});
    const Execution failed = Run(greedy, {weights, labels}, {10});
    const auto never_moved = Weights();
    const Execution skipped = Train(never_moved, {0, 1, 2, 3}, 10);

    const absl::Status status = Await(*failed.event);
    EXPECT_TRUE(absl::IsResourceExhausted(status));
    EXPECT_THAT(status.message(),
                AllOf(HasSubstr("8200 bytes"),
                      HasSubstr("TARRY_MEMORY_LIMIT) is 4096")));
    EXPECT_TRUE(absl::IsAborted(Await(*skipped.event)));
    EXPECT_THAT(Download<int64_t>(never_moved), ElementsAre(1, 2, 3));
    EXPECT_TRUE(absl::IsFailedPrecondition(
        Await(*client().StartDownload(skipped.results[0]).event)));

    client().Recover();
    const Execution again = Run(TrainingStep(), {weights, labels}, {1});
    EXPECT_THAT(Download<int64_t>(again.results[0]), ElementsAre(2, 3, 4));
  }
}

TEST_P(ClientTest, UploadsThatWaitCountAgainstTheLimit) {
  const std::vector<float> data(3000);
  for (int device_count : {1, 3}) {
    Open(device_count, /*memory_limit=*/4096);
    const ArrayType type = {proto::F32, {900 * device_count}};
    auto first = client().Upload(type, data.data());
    ASSERT_TRUE(first.ok()) << first.status();
    EXPECT_TRUE(
        absl::IsResourceExhausted(client().Upload(type, data.data()).status()));
    const proto::Executable small = Build({}, {Tensor(proto::F32, {200})});
    EXPECT_TRUE(absl::IsResourceExhausted(Await(*Run(small, {}).event)));

    first->reset();
    client().Recover();
    EXPECT_TRUE(Await(*Run(small, {}).event).ok());
    EXPECT_TRUE(client().Upload(type, data.data()).ok());
  }
}

TEST_P(ClientTest, AnImpossibleAllocationIsAnError) {
  Open(1);
  const Execution execution =
      Run(Build({}, {Tensor(proto::F32, {int64_t{1} << 58})}), {});
  EXPECT_TRUE(absl::IsResourceExhausted(Await(*execution.event)));
}

TEST_P(ClientTest, ABadKernelIsAnError) {
  Open(2);
  proto::Executable executable = TrainingStep();
  executable.mutable_kernels(1)->set_code("nonsense");
  const Execution execution =
      Run(executable, {Weights(), Upload(labels_, Values(4))}, {1});
  EXPECT_THAT(Await(*execution.event).message(),
              HasSubstr("cannot load kernel add"));
}

TEST_P(ClientTest, DonationSparesAnEarlierDownload) {
  Open(1);
  const auto weights = Weights();
  const Client::Download before = client().StartDownload(weights);
  const Execution step = Train(weights, {0, 1, 2, 3}, 10);
  EXPECT_THAT(Download<int64_t>(step.results[0]), ElementsAre(11, 12, 13));
  EXPECT_EQ(*reinterpret_cast<const int64_t*>(before.data.get()), 1);
}

TEST_P(ClientTest, DonationSparesTheSameArrayInAnotherParameter) {
  Open(1);
  proto::Executable executable = TrainingStep();
  *executable.add_parameters() = weights_;
  *executable.add_results() = weights_;
  proto::Program& program = *executable.mutable_programs(0);
  program.add_donors(-1);
  proto::Copy& copy = *program.add_steps()->mutable_copy();
  *copy.mutable_from() = Parameter(2);
  *copy.mutable_to() = Result(1);
  copy.set_bytes(24);

  const auto weights = Weights();
  const Execution step =
      Run(executable, {weights, Upload(labels_, Values(4)), weights}, {10});
  EXPECT_THAT(Download<int64_t>(step.results[0]), ElementsAre(11, 12, 13));
  EXPECT_THAT(Download<int64_t>(step.results[1]), ElementsAre(1, 2, 3));
}

TEST_P(ClientTest, CountsALongQueueInFlatMemory) {
  Open(2);
  const auto loaded = client().Load(TrainingStep());
  std::shared_ptr<Array> weights = Weights();
  const auto labels = Upload(labels_, Values(4));
  for (uint64_t i = 1; i <= 100; ++i) {
    weights = client().Execute(*loaded, {weights, labels}, {i})->results[0];
  }
  EXPECT_THAT(Download<int64_t>(weights), ElementsAre(5051, 5052, 5053));

  const Counters counters = client().counters();
  EXPECT_EQ(counters.executions, 100);
  EXPECT_EQ(counters.kernel_launches, 200);
  EXPECT_EQ(counters.library_calls, 0);
  EXPECT_EQ(counters.collectives, 100);
  EXPECT_EQ(counters.dot_flops, 2000);
  // The weights, half the labels, the arena, a scalar and a GPU's fault record.
  EXPECT_EQ(counters.peak_bytes,
            24 + 16 + 64 + 8 + (GetParam() == proto::Hardware::CUDA ? 24 : 0));
  client().ResetCounters();
  EXPECT_EQ(client().counters().executions, 0);
}

TEST_P(ClientTest, ShutsDownWithWorkQueuedAndArraysAlive) {
  Open(2);
  const Execution step = Train(Weights(), {0, 1, 2, 3}, 1);
  Close();
  ASSERT_TRUE(step.event->Wait(absl::ZeroDuration()));
  EXPECT_EQ(step.event->status(), absl::OkStatus());
}

TEST_P(ClientTest, CalibratesOnlySeveralDevices) {
  Open(1, {}, /*measures_speeds=*/true);
  EXPECT_FALSE(client().target().topology().has_speeds());
  Open(2, {}, /*measures_speeds=*/true);
  const proto::Speeds& speeds = client().target().topology().speeds();
  EXPECT_GT(speeds.flops_per_second(), 0);
  EXPECT_GT(speeds.memory_bytes_per_second(), 0);
  EXPECT_GT(speeds.collective_bytes_per_second(), 0);
  EXPECT_GT(speeds.collective_latency_seconds(), 0);
  EXPECT_EQ(client().device_names().back(),
            GetParam() == proto::Hardware::CPU ? "cpu:1" : "cuda:1");
}

TEST_P(ClientTest, RejectsArgumentsThatDoNotFit) {
  Open(2);
  const auto loaded = client().Load(TrainingStep());
  const auto error = [&](const Arrays& arguments) {
    return client().Execute(*loaded, arguments, {1}).status().ToString();
  };
  const proto::Tensor whole = Tensor(proto::I64, {4});
  const auto labels = Upload(whole, Values(4));
  Compute(Build({whole}, {}), {labels});
  EXPECT_THAT(error({labels}), HasSubstr("takes 2 arrays and 1 scalars"));
  EXPECT_THAT(error({labels, labels}), HasSubstr("argument 0 is I64[4] whole"));
  EXPECT_THAT(error({Weights(), labels}), HasSubstr("I64[4] split along 0"));
}

TEST_P(ClientTest, RejectsMalformedExecutables) {
  Open(2);
  using Damage = std::function<void(proto::Program&)>;
  for (const auto& [damage, message] :
       std::vector<std::pair<Damage, std::string>>{
           {[](auto& p) { p.set_donors(0, 2); }, "cannot take over"},
           {[](auto& p) { p.set_first_commit_step(1); }, "before the commit"},
           {[](auto& p) { p.set_arena_bytes(0); }, "do not lie within ARENA"},
           {[](auto& p) {
              p.mutable_steps(0)->mutable_launch()->set_kernel(2);
            },
            "no kernel 2"},
           {[](auto& p) { *p.mutable_steps(1) = p.steps(0); },
            "differ in their collectives"}}) {
    proto::Executable executable = TrainingStep();
    damage(*executable.mutable_programs(1));
    EXPECT_THAT(client().Load(executable).status().message(),
                HasSubstr(message));
  }
  proto::Executable smaller = TrainingStep();
  smaller.mutable_programs()->RemoveLast();
  EXPECT_THAT(client().Load(smaller).status().message(), HasSubstr("is for 1"));
}

TEST_P(ClientTest, RejectsMalformedDerivations) {
  Open(1);
  proto::Executable sound = TrainingStep();
  proto::Executable& copy = *sound.add_derivations() =
      Build({weights_}, {weights_});
  auto& step = *copy.mutable_programs(0)->add_steps()->mutable_copy();
  *step.mutable_from() = Parameter(0);
  *step.mutable_to() = Result(0);
  step.set_bytes(3 * sizeof(int64_t));
  sound.mutable_programs(0)->add_derived()->add_parameters(0);
  EXPECT_TRUE(client().Load(sound).ok());

  using Damage = std::function<void(proto::Derived&, proto::Executable&)>;
  const auto first_step = [](proto::Executable& derivation) {
    return derivation.mutable_programs(0)->mutable_steps(0);
  };
  for (const auto& [damage, message] :
       std::vector<std::pair<Damage, std::string>>{
           {[](auto& use, auto&) { use.set_derivation(1); }, "no derivation 1"},
           {[](auto& use, auto&) { use.set_parameters(0, 1); }, "wrong arg"},
           {[](auto& use, auto&) { use.set_parameters(0, 2); }, "wrong arg"},
           {[](auto& use, auto&) { use.add_scalars(0); }, "wrong arg"},
           {[](auto&, auto& d) { d.clear_programs(); }, "needs one program"},
           {[](auto&, auto& d) { d.clear_results(); }, "needs one program"},
           {[&](auto&, auto& d) {
              first_step(d)->mutable_copy()->set_bytes(25);
            },
            "do not lie within"},
           {[&](auto&, auto& d) {
              first_step(d)->mutable_launch()->set_kernel(2);
            },
            "no kernel 2"},
           {[&](auto&, auto& d) { first_step(d)->mutable_collective(); },
            "needs several devices"}}) {
    proto::Executable executable = sound;
    damage(*executable.mutable_programs(0)->mutable_derived(0),
           *executable.mutable_derivations(0));
    EXPECT_THAT(client().Load(executable).status().message(),
                HasSubstr(message));
  }
}

}  // namespace
}  // namespace tarry::runtime
