#include "codegen/target.h"

#include <memory>

#include "codegen/backends/cpu/backend.h"
#include "codegen/backends/cuda/backend.h"
#include "runtime/format/executable.h"
#include "support/recompute.h"
#include "support/routines.h"

namespace tarry {
namespace {

static_assert(ShardingPolicy{proto::Options::ALWAYS} ==
                  ShardingPolicy::kAlways &&
              ShardingPolicy{proto::Options::NEVER} == ShardingPolicy::kNever);

DeviceSpeeds FromProto(const proto::Speeds& from) {
  const auto take = [](double given, double& speed) {
    if (given > 0) speed = given;
  };
  DeviceSpeeds to;
  take(from.flops_per_second(), to.flops_per_second);
  take(from.memory_bytes_per_second(), to.memory_bytes_per_second);
  take(from.collective_bytes_per_second(), to.collective_bytes_per_second);
  take(from.collective_latency_seconds(), to.collective_latency_seconds);
  take(from.tf32_flops_per_second(), to.tf32_flops_per_second);
  take(from.f16_flops_per_second(), to.f16_flops_per_second);
  take(from.bf16_flops_per_second(), to.bf16_flops_per_second);
  take(from.f64_flops_per_second(), to.f64_flops_per_second);
  take(from.network_bytes_per_second(), to.network_bytes_per_second);
  take(from.network_latency_seconds(), to.network_latency_seconds);
  return to;
}

}  // namespace

std::unique_ptr<Backend> BackendFor(const proto::Target& target) {
  return target.hardware().kind() == proto::Hardware::CUDA
             ? CreateCudaBackend(target)
             : CreateCpuBackend(target);
}

PassOptions PassOptionsFor(const Backend& backend) {
  const proto::Hardware& hardware = backend.target().hardware();
  const proto::Topology& topology = backend.target().topology();
  const proto::Options& options = backend.target().options();
  DeviceModel device = backend.Model();
  // A deterministic plan must not depend on a measurement.
  if (!options.deterministic() || !topology.speeds().measured()) {
    device.speeds = FromProto(topology.speeds());
    device.shares_cores = topology.speeds().shared_cores();
  }
  device.matmul_dtypes = LibraryTypes(hardware, kMatmul);
  device.convolution_dtypes = LibraryTypes(hardware, kConvolution);
  device.matmul_bias = hardware.matmul_bias();
  device.matmul_epilogues = hardware.matmul_epilogues();
  device.tunes = hardware.tunes();
  // The library would compile a kernel for each new size.
  device.attention.has_library = hardware.library_attention() &&
                                 !options.deterministic() && !options.resized();
  device.mixed = topology.mixed();
  return {.device = device,
          .mesh = MeshOf(backend.target()),
          .host_index = topology.host_index(),
          .optimize = !options.unfused(),
          .deterministic = options.deterministic(),
          .storable_bytes = StorableBytes(hardware.memory_bytes()),
          .memory_budget = options.memory_budget(),
          .policy = static_cast<ShardingPolicy>(options.sharding()),
          .replicate_results = options.replicate_results()};
}

}  // namespace tarry
