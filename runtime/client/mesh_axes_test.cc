// Every collective, over every set of axes, against its definition.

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
  Sizes sizes;  // Of the tensor that a group of devices shares.
  Split from, to;
};

// Uneven and empty parts, units, and inner dimensions.
std::vector<Case> AllCases() {
  std::vector<Case> cases;
  for (const AxisSet axes : {AxisSet(1), AxisSet(2), kAllAxes}) {
    for (const auto& [sizes, a, b] :
         std::vector<std::tuple<Sizes, Split, Split>>{{{12, 12}, {0}, {1}},
                                                      {{7, 5}, {0}, {1}},
                                                      {{1, 3}, {1}, {0}},
                                                      {{2, 10, 3}, {1, 2}, {2}},
                                                      {{3, 2, 5}, {2}, {0}},
                                                      {{0, 4}, {1}, {0}}}) {
      cases.push_back({Collective::ALL_REDUCE, axes, sizes});
      cases.push_back({Collective::REDUCE_SCATTER, axes, sizes, {}, a});
      cases.push_back({Collective::ALL_GATHER, axes, sizes, a});
      cases.push_back({Collective::ALL_TO_ALL, axes, sizes, a, b});
    }
  }
  return cases;
}

// The part of a case's tensor that a device holds under a split.
struct Part {
  Part(const Case& test, Split split, const DeviceMesh& mesh, int64_t device)
      : sizes(test.sizes) {
    const Sizes strides = DenseStrides<Sizes>(sizes);
    Range range;
    if (split) {
      range = Sharding::Along(mesh, split, test.axes)
                  .RangeOf(split.dim, sizes[split.dim], mesh, device);
      sizes[split.dim] = range.size;
    }
    for (int32_t flat = 0; flat < Product(test.sizes); ++flat) {
      const int64_t index =
          split
              ? flat / strides[split.dim] % test.sizes[split.dim] - range.begin
              : 0;
      if (!split || (0 <= index && index < range.size))
        positions.push_back(flat);
    }
  }

  Sizes sizes;
  Values positions;  // In the whole.
};

// Each device starts with its number in the thousands, and the position below.
int32_t Initial(int64_t device, int32_t position) {
  return static_cast<int32_t>(1000 * (device + 1)) + position;
}

Values Expected(const Case& test, const DeviceMesh& mesh, int64_t device) {
  Values expected;
  for (const int32_t position : Part(test, test.to, mesh, device).positions) {
    int32_t& sum = expected.emplace_back();
    for (const int64_t member : mesh.Group(device, test.axes)) {
      if (std::ranges::count(Part(test, test.from, mesh, member).positions,
                             position) > 0)
        sum += Initial(member, position);
    }
  }
  return expected;
}

// Each device's operand and result are a row of a tensor that all of them
// split.
void Check(Client& client, const Case& test) {
  constexpr int64_t kRow = 144;
  const DeviceMesh mesh = MeshOf(client.target());
  const Sizes sizes = {mesh.size(), kRow};
  const proto::Tensor rows =
      ToTensor(proto::I32, sizes, Sharding::Along(mesh, {0}));
  proto::Executable executable =
      BuildFor(client, {rows}, {rows}, {CollectiveStep(test.kind, test.axes)});
  int64_t next = LocalDevices(client.target()).begin;
  for (proto::Program& program : *executable.mutable_programs()) {
    proto::Step& step = *program.mutable_steps(0);
    if (test.from)
      *step.mutable_collective()->mutable_from() = ToProto(test.from);
    if (test.to) *step.mutable_collective()->mutable_to() = ToProto(test.to);
    *step.add_operands() = DenseOperand(
        proto::I32, Part(test, test.from, mesh, next).sizes, Parameter(0));
    *step.add_results() = DenseOperand(
        proto::I32, Part(test, test.to, mesh, next++).sizes, Result(0));
  }
  Values values(Product(sizes));
  for (int64_t device = 0; device < mesh.size(); ++device) {
    std::ranges::transform(
        Part(test, test.from, mesh, device).positions, &values[device * kRow],
        [&](int32_t position) { return Initial(device, position); });
  }

  SCOPED_TRACE(executable.programs(0).ShortDebugString());
  const auto loaded = client.Load(executable);
  CHECK_OK(loaded);
  const auto execution = client.Execute(
      *loaded,
      {*client.Upload({proto::I32, {mesh.size(), kRow}}, values.data())}, {},
      {.fingerprint = 1});
  CHECK_OK(execution);
  const Client::Download download =
      client.StartDownload(execution->results[0], /*fingerprint=*/2);
  CHECK_OK(execution->event->Await());
  CHECK_OK(download.event->Await());
  for (int64_t device = 0; device < mesh.size(); ++device) {
    const Values expected = Expected(test, mesh, device);
    const auto* row =
        reinterpret_cast<const int32_t*>(download.data.get()) + device * kRow;
    EXPECT_EQ(Values(row, row + expected.size()), expected)
        << "on device " << device;
  }
}

class MeshAxesTest : public testing::TestWithParam<proto::Hardware::Kind> {
 protected:
  static void CheckAll(int hosts, int devices, bool has_all_to_all = true) {
    Rounds rounds(hosts);
    std::vector<std::jthread> threads;
    threads.reserve(hosts);
    for (int index = 0; index < hosts; ++index) {
      threads.emplace_back([&, index] {
        const auto host = hosts > 1 ? std::make_shared<TestHost>(rounds, index,
                                                                 has_all_to_all)
                                    : nullptr;
        const auto client =
            Client::Create({.kind = GetParam(),
                            .device_count = devices,
                            .cuda_library_dir = SimulatorDirectory(),
                            .mesh = host,
                            .network = host,
                            .first_gpu = index * devices,
                            .measures_speeds = false});
        CHECK_OK(client);
        for (const Case& test : AllCases()) Check(**client, test);
      });
    }
  }
};
TARRY_TEST_ON_EVERY_DEVICE(MeshAxesTest);

TEST_P(MeshAxesTest, OneHost) { CheckAll(1, 3); }
TEST_P(MeshAxesTest, HostsOfOneDevice) { CheckAll(3, 1); }
TEST_P(MeshAxesTest, HostsOfTwoDevices) { CheckAll(2, 2); }
TEST_P(MeshAxesTest, ANetworkWithoutAllToAll) {
  CheckAll(2, 2, /*has_all_to_all=*/false);
}

}  // namespace

}  // namespace tarry::runtime
