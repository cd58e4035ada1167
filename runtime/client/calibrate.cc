#include "runtime/client/calibrate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "runtime/device/device.h"
#include "runtime/device/timing.h"
#include "runtime/distributed/topology.h"
#include "runtime/execute/invocation.h"
#include "support/routines.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// Each step is timed by its device, and only the fastest time is used: however
// busy the machine is, some short step runs undisturbed.
constexpr int kTrials = 2;
// More trials for the latency between processes, which is noisy because an
// exchange passes through several threads of each.
constexpr int kTrialsTogether = 8;
constexpr int kRepeats = 6;
constexpr absl::Duration kLongEnough = absl::Microseconds(200);
// A collective's rate is measured once it takes this many times its latency.
constexpr int kLatenciesToHide = 8;
// A trial that takes this long is not repeated at a larger size.
constexpr absl::Duration kLongestTrial = absl::Milliseconds(50);
// A larger problem may overflow a cache and run slower, but a slowdown beyond
// this factor is treated as noise.
constexpr double kGreatestSlowdown = 4;
constexpr int64_t kSmallestSide = 128;
constexpr int64_t kLargestSide = 4096;
// Estimates the speed of generated dots, used when there is no library.
constexpr double kFlopsPerByteWithoutLibrary = 2;

// A step from a square matrix in parameter 0 to one in the arena.
struct Probe {
  proto::Step step;
  double work;
  int64_t bytes;  // Of each matrix.
};

int64_t MatrixBytes(int64_t side, proto::DType dtype = proto::F32) {
  return side * side * BytesOf(dtype);
}

proto::Address Arena() {
  proto::Address address;
  address.set_space(proto::Address::ARENA);
  return address;
}

Probe MatmulProbe(int64_t side, proto::DType dtype, bool allow_tf32) {
  proto::Step step;
  step.mutable_call()->set_routine(kMatmul);
  SetFlag(step, "allow_tf32", allow_tf32);
  *step.add_operands() = DenseOperand(dtype, {{side, side}});
  *step.add_operands() = step.operands(0);
  *step.add_results() = DenseOperand(dtype, {{side, side}}, Arena());
  return {step, 2 * std::pow(side, 3), MatrixBytes(side, dtype)};
}

Probe CopyProbe(int64_t side) {
  const int64_t bytes = MatrixBytes(side);
  proto::Step step;
  step.mutable_copy()->mutable_to()->set_space(proto::Address::ARENA);
  step.mutable_copy()->set_bytes(bytes);
  return {step, 2 * static_cast<double>(bytes), bytes};
}

Probe AllReduceProbe(int64_t side, AxisSet axes) {
  const int64_t bytes = MatrixBytes(side);
  proto::Step step;
  step.mutable_collective()->set_axes(axes.to_ulong());
  *step.add_operands() = DenseOperand(proto::F32, {{side, side}});
  *step.add_results() = DenseOperand(proto::F32, {{side, side}}, Arena());
  return {step, static_cast<double>(bytes), bytes};
}

absl::StatusOr<absl::Duration> Slowest(Mesh& mesh, absl::Duration time) {
  ASSIGN_OR_RETURN(
      const auto offers,
      AllOffers(mesh, absl::StrCat(absl::ToInt64Nanoseconds(time))));
  int64_t slowest = 0;
  for (const std::string& offer : offers) {
    int64_t nanoseconds = 0;
    if (absl::SimpleAtoi(offer, &nanoseconds)) {
      slowest = std::max(slowest, nanoseconds);
    }
  }
  return absl::Nanoseconds(slowest);
}

struct Times {
  absl::Duration step = absl::InfiniteDuration();
  absl::Duration trial = absl::InfiniteDuration();  // As the host sees it.
};

absl::Duration FastestStep(const Timing& timing) {
  absl::Duration fastest = absl::InfiniteDuration();
  for (const LapTimer& timer : timing.devices) {
    std::array<int64_t, kRepeats> nanoseconds = {};
    int64_t now = 0;
    for (const Lap& lap : timer.laps()) {
      const int64_t begin = std::exchange(now, lap.end);
      if (lap.step >= 0) nanoseconds[lap.step] += now - begin;
    }
    if (timer.laps().empty()) continue;
    fastest =
        std::min(fastest, absl::Nanoseconds(std::ranges::min(nanoseconds)));
  }
  return fastest;
}

absl::StatusOr<Times> Measure(Client& client, Mesh* mesh, const Probe& probe,
                              int64_t side) {
  const proto::Step& step = probe.step;
  proto::Executable executable;
  *executable.mutable_target() = client.target();
  *executable.add_parameters() = ToTensor(proto::U8, {{probe.bytes}});
  for (int i = 0; i < LocalDevices(client.target()).size; ++i) {
    proto::Program& program = *executable.add_programs();
    for (int j = 0; j < kRepeats; ++j) *program.add_steps() = step;
    program.set_first_commit_step(kRepeats);
    program.set_arena_bytes(probe.bytes);
  }
  ASSIGN_OR_RETURN(const auto loaded, client.Load(std::move(executable)));
  // The rates are those of one device while all of them work.
  loaded->first_device_only = false;
  ASSIGN_OR_RETURN(const auto zeros,
                   client.Upload({proto::U8, {probe.bytes}},
                                 std::vector<uint8_t>(probe.bytes).data()));

  ExecuteOptions options;
  if (mesh != nullptr && step.has_collective()) options.fingerprint = side;
  const int trials =
      options.fingerprint && side == 1 ? kTrialsTogether : kTrials;
  Times best;
  for (int trial = 0; trial < trials; ++trial) {
    options.timing = std::make_shared<Timing>();
    const absl::Time start = absl::Now();
    ASSIGN_OR_RETURN(const Execution execution,
                     client.Execute(loaded, {zeros}, {}, options));
    RETURN_IF_ERROR(execution.event->Await());
    best.trial = std::min(best.trial, absl::Now() - start);
    best.step = std::min({best.step, FastestStep(*options.timing), best.trial});
  }
  best.step = std::max(best.step, absl::Microseconds(1));
  if (mesh != nullptr) {
    ASSIGN_OR_RETURN(best.step, Slowest(*mesh, best.step));
    ASSIGN_OR_RETURN(best.trial, Slowest(*mesh, best.trial));
  }
  return best;
}

double RoundCoarsely(double value) {
  return std::exp2(std::round(std::log2(value)));
}

// Grows the problem until it can be timed, whatever the hardware's speed.
absl::StatusOr<double> Rate(Client& client, Mesh* mesh,
                            absl::FunctionRef<Probe(int64_t)> make_probe,
                            absl::Duration latency = {}) {
  double best = 0;
  for (int64_t side = kSmallestSide;; side *= 2) {
    const Probe probe = make_probe(side);
    ASSIGN_OR_RETURN(const Times times, Measure(client, mesh, probe, side));
    const double rate = probe.work / absl::ToDoubleSeconds(times.step);
    best = std::max(best, rate);
    const bool latency_hidden = times.step >= kLatenciesToHide * latency;
    if ((latency_hidden &&
         (times.step >= kLongEnough || times.trial >= kLongestTrial)) ||
        times.trial >= 4 * kLongestTrial || side == kLargestSide) {
      return RoundCoarsely(std::max(rate, best / kGreatestSlowdown));
    }
  }
}

// Returns 0 for a type that no library supports.
absl::StatusOr<double> DotRate(Client& client, Mesh* mesh, proto::DType dtype,
                               bool allow_tf32 = false) {
  if (!absl::c_contains(LibraryTypes(client.target().hardware(), kMatmul),
                        dtype))
    return 0;
  return Rate(client, mesh, [&](int64_t side) {
    return MatmulProbe(side, dtype, allow_tf32);
  });
}

struct Link {
  double bytes_per_second, latency_seconds;
};

absl::StatusOr<Link> MeasureLink(Client& client, Mesh* mesh, AxisSet axes) {
  const auto probe = [&](int64_t side) { return AllReduceProbe(side, axes); };
  ASSIGN_OR_RETURN(const Times latency, Measure(client, mesh, probe(1), 1));
  ASSIGN_OR_RETURN(const double rate, Rate(client, mesh, probe, latency.step));
  return Link{rate, RoundCoarsely(absl::ToDoubleSeconds(latency.step))};
}

}  // namespace

absl::StatusOr<proto::Speeds> Calibrate(Client& client, Mesh* mesh) {
  ASSIGN_OR_RETURN(const double memory, Rate(client, mesh, CopyProbe));
  ASSIGN_OR_RETURN(const double f32, DotRate(client, mesh, proto::F32));
  ASSIGN_OR_RETURN(const double f16, DotRate(client, mesh, proto::F16));
  ASSIGN_OR_RETURN(const double bf16, DotRate(client, mesh, proto::BF16));
  ASSIGN_OR_RETURN(const double f64, DotRate(client, mesh, proto::F64));
  double tf32 = 0;
  if (client.target().hardware().tf32()) {
    ASSIGN_OR_RETURN(tf32,
                     DotRate(client, mesh, proto::F32, /*allow_tf32=*/true));
  }
  // Between hosts all devices take part, as they do in a step. That all-reduce
  // is staged, so each of its bytes crosses the network once.
  const DeviceMesh devices = MeshOf(client.target());
  ASSIGN_OR_RETURN(const Link network, MeasureLink(client, mesh, kAllAxes));
  Link within_host = network;
  if (std::ranges::min(devices.sizes) > 1) {
    ASSIGN_OR_RETURN(within_host,
                     MeasureLink(client, mesh, AxisSet().set(kDeviceAxis)));
  }

  proto::Speeds speeds;
  speeds.set_measured(true);
  speeds.set_shared_cores(mesh == nullptr &&
                          client.first_device().uses_host_memory());
  speeds.set_flops_per_second(f32 > 0 ? f32
                                      : memory * kFlopsPerByteWithoutLibrary);
  speeds.set_tf32_flops_per_second(tf32);
  speeds.set_f16_flops_per_second(f16);
  speeds.set_bf16_flops_per_second(bf16);
  speeds.set_f64_flops_per_second(f64);
  speeds.set_memory_bytes_per_second(memory);
  speeds.set_collective_bytes_per_second(within_host.bytes_per_second);
  speeds.set_collective_latency_seconds(within_host.latency_seconds);
  if (devices.sizes[kHostAxis] > 1) {
    speeds.set_network_bytes_per_second(network.bytes_per_second);
    speeds.set_network_latency_seconds(network.latency_seconds);
  }
  return speeds;
}

}  // namespace tarry::runtime
