#include "runtime/client/target.h"

#include <optional>
#include <ranges>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "runtime/client/client.h"
#include "runtime/client/options.h"
#include "runtime/client/platforms.h"
#include "support/routines.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// Decides which large values are stored, unless TARRY_MEMORY_LIMIT does.
constexpr int64_t kAssumedMemoryBytes = int64_t{16} << 30;

absl::StatusOr<proto::Hardware> LocalHardware(proto::Hardware::Kind kind) {
  const Platform& platform = PlatformOf(kind);
  ASSIGN_OR_RETURN(const ClientOptions options, OptionsFor(kind, 1));
  const auto client = Client::Create(options);
  if (client.ok()) return platform.Portable((*client)->target().hardware());
  return absl::UnavailableError(absl::StrCat(
      "the target '", platform.name(), "' needs a ", platform.noun(),
      " here, unlike one such as 'cuda:sm_90': ", client.status().message()));
}

absl::StatusOr<proto::Hardware> HardwareNamed(std::string_view name) {
  if (name == "host") {
    ASSIGN_OR_RETURN(const ClientOptions options, OptionsFromEnvironment());
    return LocalHardware(options.kind);
  }
  std::string local = "host", others;
  for (const proto::Hardware::Kind kind :
       KindsByPreference() | std::views::reverse) {
    const Platform& platform = PlatformOf(kind);
    if (name == platform.name()) return LocalHardware(kind);
    if (auto hardware = platform.HardwareNamed(name))
      return *std::move(hardware);
    absl::StrAppend(&local, ", ", platform.name());
    absl::StrAppend(&others, ", ", platform.ListHardware());
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "there is no target '", name, "'; there are ", local, others));
}

// An H100 SXM, with dense products. It sends 450 GB/s over NVLink, and has a
// link of 400 Gb/s to other hosts. The latencies are assumptions.
proto::Speeds NominalGpuSpeeds() {
  proto::Speeds speeds;
  speeds.set_flops_per_second(67e12);
  speeds.set_tf32_flops_per_second(495e12);
  speeds.set_f16_flops_per_second(989e12);
  speeds.set_bf16_flops_per_second(989e12);
  speeds.set_f64_flops_per_second(67e12);
  speeds.set_memory_bytes_per_second(3.35e12);
  speeds.set_collective_bytes_per_second(450e9);
  speeds.set_collective_latency_seconds(20e-6);
  speeds.set_network_bytes_per_second(50e9);
  speeds.set_network_latency_seconds(50e-6);
  return speeds;
}

absl::Status CheckLibrary(const proto::Step& call,
                          const proto::Hardware& present) {
  const DType dtype = call.operands(0).dtype();
  for (const proto::Hardware::Library& library : present.libraries()) {
    if (library.family() != FamilyOf(call.call().routine()) ||
        absl::c_contains(library.dtypes(), dtype))
      continue;
    return absl::UnavailableError(absl::StrCat("it needs ", library.name(),
                                               " for ", NameOf(dtype),
                                               ", which this machine lacks"));
  }
  return absl::OkStatus();
}

absl::Status CheckLibraries(const proto::Executable& executable,
                            const proto::Hardware& present) {
  for (const proto::Program& program : executable.programs()) {
    for (const proto::Step& step : program.steps()) {
      if (step.has_call()) RETURN_IF_ERROR(CheckLibrary(step, present));
    }
  }
  for (const proto::Executable& derivation : executable.derivations())
    RETURN_IF_ERROR(CheckLibraries(derivation, present));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<proto::Target> TargetNamed(std::string_view name,
                                          int device_count) {
  proto::Target target;
  ASSIGN_OR_RETURN(*target.mutable_hardware(), HardwareNamed(name));
  ASSIGN_OR_RETURN(const ClientOptions options,
                   OptionsFor(target.hardware().kind(), device_count));
  target.mutable_hardware()->set_memory_bytes(
      options.memory_limit.value_or(kAssumedMemoryBytes));
  target.mutable_options()->set_memory_budget(options.memory_limit.value_or(0));
  target.mutable_topology()->set_hosts(1);
  target.mutable_topology()->set_devices_per_host(device_count);
  return target;
}

absl::StatusOr<proto::Target> TargetForPlan(std::string_view name,
                                            DeviceMesh mesh,
                                            std::string_view memory) {
  constexpr int64_t kMostHosts = 4096;
  const int64_t hosts = mesh.sizes[kHostAxis];
  if (hosts < 1 || hosts > kMostHosts) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the number of hosts must be from 1 to ", kMostHosts, ", not ", hosts));
  }
  const std::optional<int64_t> bytes = ParseBytes(memory);
  if (!bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the memory must be a positive size, such as 80GB, not \"",
                     memory, "\""));
  }
  ASSIGN_OR_RETURN(
      proto::Target target,
      TargetNamed(name, static_cast<int>(mesh.sizes[kDeviceAxis])));
  const proto::Hardware::Kind kind = target.hardware().kind();
  ASSIGN_OR_RETURN(const ClientOptions options, OptionsFor(kind, 1));
  target.mutable_hardware()->set_memory_bytes(*bytes);
  proto::Topology& topology = *target.mutable_topology();
  topology.set_hosts(static_cast<int32_t>(hosts));
  if (options.speeds || kind == proto::Hardware::CUDA)
    *topology.mutable_speeds() = options.speeds.value_or(NominalGpuSpeeds());
  return target;
}

std::string TargetName(const proto::Target& target) {
  return PlatformOf(target.hardware().kind()).NameOf(target.hardware());
}

absl::Status CheckCanRun(const proto::Executable& executable,
                         const proto::Hardware& present) {
  const Platform& platform = PlatformOf(present.kind());
  if (!platform.Covers(present.architecture(),
                       executable.target().hardware().architecture())) {
    return absl::UnavailableError(
        absl::StrCat("it was compiled for the target ",
                     TargetName(executable.target()), ", but this machine is ",
                     platform.NameOf(present), "; compile it again for that"));
  }
  return CheckLibraries(executable, present);
}

}  // namespace tarry::runtime
