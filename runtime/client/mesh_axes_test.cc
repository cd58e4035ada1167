// Every collective, over every set of axes, against its definition.

#include <cstdlib>
#include <functional>
#include <thread>
#include <tuple>
#include <vector>

#include "gmock/gmock.h"
#include "runtime/client/test_hosts.h"
#include "runtime/client/test_util.h"
#include "support/math.h"

namespace tarry::runtime {
namespace {

using proto::Collective;
using Values = std::vector<int32_t>;

struct Case {
  Collective::Kind kind;
  AxisSet axes;
  std::vector<Sizes> tensors;  // Those that a group of devices shares.
  Split from, to;
};

// Each collective with all of `tensors`; an all-to-all takes only the first.
void AddCases(const std::vector<Sizes>& tensors, Split a, Split b,
              std::vector<Case>& cases) {
  for (const AxisSet axes : {AxisSet(1), AxisSet(2), kAllAxes}) {
    cases.push_back({Collective::ALL_REDUCE, axes, tensors});
    cases.push_back({Collective::REDUCE_SCATTER, axes, tensors, {}, a});
    cases.push_back({Collective::ALL_GATHER, axes, tensors, a});
    cases.push_back({Collective::ALL_TO_ALL, axes, {tensors[0]}, a, b});
  }
}

// Uneven and empty parts, units, and inner dimensions.
std::vector<Case> SmallCases() {
  std::vector<Case> cases;
  AddCases({{12, 12}}, {0}, {1}, cases);
  AddCases({{7, 5}, {12}, {0, 2}, {1, 3}}, {0}, {1}, cases);
  AddCases({{1, 3}}, {1}, {0}, cases);
  AddCases({{2, 10, 3}, {1, 24}, {2, 24}}, {1, 2}, {2}, cases);
  AddCases({{3, 2, 5}}, {2}, {0}, cases);
  AddCases({{0, 4}, {4, 0}}, {1}, {0}, cases);
  return cases;
}

// Between CPU processes these take several windows.
std::vector<Case> LargeCases() {
  std::vector<Case> cases;
  AddCases({{1031, 601}, {5}, {70001}}, {0}, {1}, cases);
  AddCases({{301, 703}, {2, 40001}}, {1}, {0}, cases);
  std::erase_if(cases, [](const Case& test) { return !test.axes.all(); });
  return cases;
}

// The part of a tensor that a device holds under a split.
struct Part {
  Part(const Sizes& whole, const Sharding& sharding, const DeviceMesh& mesh,
       int64_t device)
      : sizes(whole) {
    const int64_t dim = std::max<int64_t>(sharding.innermost().dim, 0);
    const Range range = sharding.RangeOf(dim, whole[dim], mesh, device);
    sizes[dim] = range.size;
    const int64_t inner = Product(std::span(whole).subspan(dim + 1));
    for (int64_t row = 0; row < Product(std::span(whole).first(dim)); ++row) {
      const int64_t first = (row * whole[dim] + range.begin) * inner;
      for (int64_t i = 0; i < range.size * inner; ++i)
        positions.push_back(static_cast<int32_t>(first + i));
    }
  }

  Sizes sizes;
  Values positions;  // In the whole.
};

int32_t Initial(int64_t device, int64_t tensor, int32_t position) {
  return static_cast<int32_t>(1000 * (device + 1) + 100000 * tensor) + position;
}

// A case on a mesh. Each device's operands lie end to end in its row of a
// tensor that all devices split, and so do its results.
class Trial {
 public:
  Trial(Client& client, const Case& test)
      : client_(client),
        test_(test),
        mesh_(MeshOf(client.target())),
        from_(Sharding::Along(mesh_, test.from, test.axes)),
        to_(Sharding::Along(mesh_, test.to, test.axes)) {
    for (const Sizes& sizes : test.tensors) row_ += Product(sizes);
  }

  // The collective is still in flight when a second one starts.
  std::shared_ptr<Array> Run() const {
    const proto::Tensor rows = ToTensor(proto::I32, {{mesh_.size(), row_}},
                                        Sharding::Along(mesh_, {0}));
    proto::Executable executable = BuildFor(client_, {rows}, {rows});
    int64_t device = LocalDevices(client_.target()).begin;
    for (proto::Program& program : *executable.mutable_programs()) {
      *program.add_steps() = StepOf(device++);
      proto::Step& second = *program.add_steps() =
          CollectiveStep(Collective::ALL_REDUCE, AxisSet(2));
      *second.add_operands() = DenseOperand(proto::I32, {}, Parameter(0));
      *second.add_results() =
          DenseOperand(proto::I32, {}, At(proto::Address::ARENA));
      program.set_arena_bytes(4);
      program.set_first_commit_step(2);
    }
    Values values(mesh_.size() * row_);
    for (device = 0; device < mesh_.size(); ++device) {
      int32_t* next = &values[device * row_];
      for (int i = 0; i < std::ssize(test_.tensors); ++i) {
        for (const int32_t position : Operand(i, device).positions)
          *next++ = Initial(device, i, position);
      }
    }
    const auto loaded = client_.Load(executable);
    CHECK_OK(loaded);
    const auto execution = client_.Execute(
        *loaded,
        {*client_.Upload({proto::I32, {mesh_.size(), row_}}, values.data())},
        {}, {.fingerprint = 1});
    CHECK_OK(execution);
    CHECK_OK(execution->event->Await());
    return execution->results[0];
  }

  void Check() const {
    const Client::Download download =
        client_.StartDownload(Run(), /*fingerprint=*/2);
    CHECK_OK(download.event->Await());
    const auto* rows = reinterpret_cast<const int32_t*>(download.data.get());
    const Range own = LocalDevices(client_.target());
    for (int64_t device = own.begin; device < own.begin + own.size; ++device) {
      const Values expected = Expected(device);
      const int32_t* row = rows + device * row_;
      EXPECT_EQ(Values(row, row + expected.size()), expected)
          << "on device " << device << ": "
          << StepOf(device).ShortDebugString();
    }
  }

 private:
  Part Operand(int i, int64_t device) const {
    return {test_.tensors[i], from_, mesh_, device};
  }
  Part Result(int i, int64_t device) const {
    return {test_.tensors[i], to_, mesh_, device};
  }

  proto::Step StepOf(int64_t device) const {
    proto::Step step = CollectiveStep(test_.kind, test_.axes);
    Collective& how = *step.mutable_collective();
    if (test_.from) *how.mutable_from() = ToProto(test_.from);
    if (test_.to) *how.mutable_to() = ToProto(test_.to);
    // The devices need not join at the same step.
    how.set_overlapped_steps(device % 2 == 0 ? 1 : 0);
    int64_t read = 0, written = 0;
    for (int i = 0; i < std::ssize(test_.tensors); ++i) {
      const Sizes operand = Operand(i, device).sizes,
                  result = Result(i, device).sizes;
      *step.add_operands() =
          DenseOperand(proto::I32, operand, Parameter(0, read));
      *step.add_results() = DenseOperand(
          proto::I32, result, At(proto::Address::RESULT, 0, written));
      read += 4 * Product(operand);
      written += 4 * Product(result);
    }
    return step;
  }

  Values Expected(int64_t device) const {
    Values expected;
    for (int i = 0; i < std::ssize(test_.tensors); ++i) {
      Values sums(Product(test_.tensors[i]));
      for (const int64_t member : mesh_.Group(device, test_.axes)) {
        for (const int32_t position : Operand(i, member).positions)
          sums[position] += Initial(member, i, position);
      }
      for (const int32_t position : Result(i, device).positions)
        expected.push_back(sums[position]);
    }
    return expected;
  }

  Client& client_;
  const Case& test_;
  const DeviceMesh mesh_;
  const Sharding from_, to_;
  int64_t row_ = 1;
};

// What joins the hosts, if their devices are CPUs.
enum class Link : uint8_t { kSharedMemory, kNetwork, kNetworkWithoutAllToAll };

// Runs `body` on each host. Its second argument is null for a lone host.
void OnEachHost(proto::Hardware::Kind kind, int hosts, int devices, Link link,
                const std::function<void(Client&, TestHost*)>& body,
                bool measures_speeds = false) {
  setenv("TARRY_SHARED_MEMORY", link == Link::kSharedMemory ? "1" : "0", 1);
  Rounds rounds(hosts);
  std::vector<std::jthread> threads;
  threads.reserve(hosts);
  for (int index = 0; index < hosts; ++index) {
    threads.emplace_back([&, index] {
      const auto host =
          hosts > 1 ? std::make_shared<TestHost>(
                          rounds, index, link != Link::kNetworkWithoutAllToAll)
                    : nullptr;
      const auto client =
          Client::Create({.kind = kind,
                          .device_count = devices,
                          .cuda_library_dir = SimulatorDirectory(),
                          .mesh = host,
                          .network = host,
                          .first_gpu = index * devices,
                          .measures_speeds = measures_speeds});
      CHECK_OK(client);
      body(**client, host.get());
    });
  }
}

void CheckAll(proto::Hardware::Kind kind, int hosts, int devices, Link link,
              const std::vector<Case>& cases = SmallCases()) {
  OnEachHost(kind, hosts, devices, link, [&](Client& client, TestHost*) {
    for (const Case& test : cases) Trial(client, test).Check();
  });
}

class MeshAxesTest : public testing::TestWithParam<proto::Hardware::Kind> {};
TARRY_TEST_ON_EVERY_DEVICE(MeshAxesTest);

TEST_P(MeshAxesTest, OneHost) { CheckAll(GetParam(), 1, 3, Link::kNetwork); }
TEST_P(MeshAxesTest, HostsOfOneDevice) {
  CheckAll(GetParam(), 3, 1, Link::kNetwork);
}
TEST_P(MeshAxesTest, HostsOfTwoDevices) {
  CheckAll(GetParam(), 2, 2, Link::kNetwork);
}

// NCCL has no maximum that keeps NaNs, so GPUs send this one as messages.
TEST_P(MeshAxesTest, AHostReducesWhileTheOtherDoesNothing) {
  OnEachHost(
      GetParam(), 2, 2, Link::kNetwork, [](Client& client, TestHost* host) {
        if (host->index() == 1) {
          proto::Step step = CollectiveStep(Collective::ALL_REDUCE);
          step.mutable_collective()->set_combiner(Collective::MAX);
          *step.add_operands() = DenseOperand(proto::F32, {{1}}, Parameter(0));
          *step.add_results() = DenseOperand(proto::F32, {{1}}, Result(0));
          proto::Executable executable =
              BuildFor(client, {Tensor(proto::F32, {2}, {0})},
                       {Tensor(proto::F32, {1})}, {step});
          executable.mutable_target()->mutable_topology()->set_hosts(1);
          executable.mutable_target()->mutable_topology()->clear_host_index();
          const float values[] = {3, 5};
          const auto execution =
              client.Execute(*client.Load(executable),
                             {*client.Upload({proto::F32, {2}}, values)}, {});
          CHECK_OK(execution);
          CHECK(execution->event->Wait(absl::Seconds(20)))
              << "it waits for the other host";
          const Client::Download download =
              client.StartDownload(execution->results[0]);
          CHECK_OK(download.event->Await());
          EXPECT_EQ(*reinterpret_cast<const float*>(download.data.get()), 5);
        }
        CHECK_OK(host->Offer("done", "")->Await());
      });
}

TEST(CpuLinksTest, EachTakesSmallTensors) {
  for (const Link link : {Link::kSharedMemory, Link::kNetworkWithoutAllToAll})
    CheckAll(proto::Hardware::CPU, 3, 2, link);
}

TEST(CpuLinksTest, EachTakesLargeTensors) {
  CheckAll(proto::Hardware::CPU, 3, 1, Link::kSharedMemory, LargeCases());
  CheckAll(proto::Hardware::CPU, 2, 2, Link::kNetwork, LargeCases());
}

TEST(CpuLinksTest, EachByteCrossesTheNetworkOnce) {
  const std::vector<Sizes> tensors = {{96, 400}, {48}};
  constexpr int64_t kBytes = int64_t{4} * (96 * 400 + 48);
  for (const int devices : {1, 4}) {
    OnEachHost(
        proto::Hardware::CPU, 2, devices, Link::kNetwork,
        [&](Client& client, TestHost* host) {
          const auto received = [&](const Case& test) {
            const int64_t before = host->received_bytes();
            Trial(client, test).Run();
            return host->received_bytes() - before;
          };
          EXPECT_EQ(received({Collective::ALL_GATHER, kAllAxes, tensors, {0}}),
                    kBytes / 2);
          EXPECT_EQ(
              received(
                  {Collective::REDUCE_SCATTER, kAllAxes, tensors, {}, {0}}),
              kBytes / 2);
          EXPECT_EQ(received({Collective::ALL_REDUCE, kAllAxes, tensors}),
                    kBytes);
          EXPECT_EQ(
              received(
                  {Collective::ALL_TO_ALL, kAllAxes, {{96, 400}}, {0}, {1}}),
              96 * 400);
          EXPECT_EQ(
              received({Collective::ALL_GATHER, AxisSet(2), tensors, {0}}), 0);
        });
  }
}

TEST(CpuLinksTest, ProcessesOfOneMachineNeedNoNetwork) {
  OnEachHost(
      proto::Hardware::CPU, 2, 2, Link::kSharedMemory,
      [&](Client& client, TestHost* host) {
        Trial(client, {Collective::ALL_REDUCE, kAllAxes, {{200001}}}).Check();
        EXPECT_EQ(host->received_bytes(), 0);
      });
}

TEST(CpuLinksTest, EachAxisHasItsSpeeds) {
  for (const int devices : {1, 2}) {
    const auto check = [&](Client& client, TestHost*) {
      const proto::Speeds& speeds = client.target().topology().speeds();
      EXPECT_GT(speeds.network_bytes_per_second(), 0);
      EXPECT_GT(speeds.network_latency_seconds(), 0);
      EXPECT_GT(speeds.collective_bytes_per_second(), 0);
      EXPECT_GT(speeds.collective_latency_seconds(), 0);
      if (devices > 1) return;
      EXPECT_EQ(speeds.collective_bytes_per_second(),
                speeds.network_bytes_per_second());
      EXPECT_EQ(speeds.collective_latency_seconds(),
                speeds.network_latency_seconds());
    };
    OnEachHost(proto::Hardware::CPU, 2, devices, Link::kNetwork, check,
               /*measures_speeds=*/true);
  }
}

}  // namespace
}  // namespace tarry::runtime
