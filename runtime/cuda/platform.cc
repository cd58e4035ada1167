#include "runtime/cuda/platform.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/cuda/device.h"
#include "runtime/device/warning.h"
#include "support/environment.h"
#include "support/routines.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// The named targets. `cores` is the multiprocessor count of a typical GPU,
// which decides how reductions are split.
constexpr struct Gpu {
  std::string_view architecture;
  int capability;
  int cores;
} kGpus[] = {
    {"sm_70", 70, 80},   {"sm_75", 75, 40},    {"sm_80", 80, 108},
    {"sm_86", 86, 84},   {"sm_87", 87, 16},    {"sm_89", 89, 128},
    {"sm_90", 90, 132},  {"sm_100", 100, 148}, {"sm_103", 103, 148},
    {"sm_110", 110, 20}, {"sm_120", 120, 170}, {"sm_121", 121, 48},
};

absl::StatusOr<int> CountDevices(const Driver& driver) {
  RETURN_IF_ERROR(driver.cuInit(0));
  int count = 0;
  RETURN_IF_ERROR(driver.cuDeviceGetCount(&count));
  if (count == 0) return absl::NotFoundError("the driver sees no device");
  return count;
}

// Describes a set of GPUs by the oldest, since its code runs on them all, and
// by the smallest memory.
struct GpuSummary {
  Machine machine;
  int cores;
  int64_t memory_bytes;
  bool mixed;  // Whether they are of several kinds.
};

absl::StatusOr<GpuSummary> SummarizeGpus(const Driver& driver, int first,
                                         int device_count) {
  std::vector<std::pair<int, int>> found;
  size_t least_bytes = SIZE_MAX;
  for (int i = 0; i < device_count; ++i) {
    CUdevice device = 0;
    int major = 0, minor = 0, cores = 0;
    RETURN_IF_ERROR(driver.cuDeviceGet(&device, first + i));
    for (const auto& [value, attribute] :
         {std::pair(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
          std::pair(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          std::pair(&cores, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)}) {
      RETURN_IF_ERROR(driver.cuDeviceGetAttribute(value, attribute, device));
    }
    found.emplace_back(10 * major + minor, cores);
    size_t bytes = 0;
    RETURN_IF_ERROR(driver.cuDeviceTotalMem(&bytes, device));
    least_bytes = std::min(least_bytes, bytes);
  }
  const auto [capability, cores] = std::ranges::min(found);
  int version = 0;
  RETURN_IF_ERROR(driver.cuDriverGetVersion(&version));
  return GpuSummary{{version, capability},
                    cores,
                    static_cast<int64_t>(least_bytes),
                    std::ranges::min(found) != std::ranges::max(found)};
}

// The library, or null after a warning that says what is `lost` without it.
template <typename T>
std::unique_ptr<T> ValueOrWarn(absl::StatusOr<std::unique_ptr<T>> library,
                               std::string_view lost) {
  if (!library.ok()) WarnOnce(lost, library.status().message());
  return std::move(library).value_or(nullptr);
}

// Describes a GPU with a `capability` such as 90, except for its memory.
proto::Hardware HardwareFor(int capability, int cores, bool has_matmuls,
                            bool has_convolutions) {
  proto::Hardware hardware;
  hardware.set_kind(proto::Hardware::CUDA);
  hardware.set_architecture(absl::StrCat("sm_", capability));
  hardware.set_core_count(cores);
  std::vector<DType> dtypes = {proto::F16, proto::BF16, proto::F32, proto::F64};
  if (capability < 80) std::erase(dtypes, proto::BF16);
  AddLibrary(hardware, kMatmul, "cuBLASLt",
             std::span(dtypes).first(has_matmuls ? dtypes.size() : 0));
  // cuDNN has no gradients for channels-last doubles.
  AddLibrary(hardware, kConvolution, "cuDNN",
             std::span(dtypes).first(has_convolutions ? dtypes.size() - 1 : 0));
  hardware.set_matmul_bias(has_matmuls);
  hardware.set_tf32(true);
  hardware.set_fused_attention(capability >= 80);
  hardware.set_matmul_epilogues(has_matmuls);
  hardware.set_padding(true);
  hardware.set_resident_rows(true);
  hardware.set_tunes(true);
  return hardware;
}

class CudaPlatform final : public Platform {
 public:
  std::string_view name() const override { return "cuda"; }
  std::string_view noun() const override { return "GPU"; }

  absl::StatusOr<std::string> Identify(
      const ClientOptions& options) const override {
    ASSIGN_OR_RETURN(const auto driver,
                     cuda::Open<Driver>(options.cuda_library_dir));
    ASSIGN_OR_RETURN(const int count, CountDevices(*driver));
    std::string identity;
    for (int i = 0; i < count; ++i) {
      CUdevice device = 0;
      CUuuid uuid = {};
      RETURN_IF_ERROR(driver->cuDeviceGet(&device, i));
      RETURN_IF_ERROR(driver->cuDeviceGetUuid(&uuid, device));
      identity.append(uuid.bytes, sizeof(uuid.bytes));
    }
    return identity;
  }

  absl::Status Claim(const DeviceRequest& request,
                     ClientOptions& options) const override {
    ASSIGN_OR_RETURN(const auto driver,
                     cuda::Open<Driver>(options.cuda_library_dir));
    ASSIGN_OR_RETURN(const int found, CountDevices(*driver));
    const int count = request.count.value_or(request.in_mesh ? found : 1);
    if (!request.counts_for_host() && count % request.sharers != 0) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%d processes on its host cannot share %d GPUs "
                          "(GPU_NUM_DEVICES) equally",
                          request.sharers, count));
    }
    options.device_count =
        count /
        (request.counts_for_host() ? request.hostmates : request.sharers);
    options.first_gpu = request.sharer_index * options.device_count;
    if (options.device_count * request.sharers <= found)
      return absl::OkStatus();
    // A script may have set this variable itself.
    const std::string visible = Variable("CUDA_VISIBLE_DEVICES");
    return absl::UnavailableError(absl::StrFormat(
        "GPU_NUM_DEVICES=%d, but only %d %s found%s", count, found,
        found == 1 ? "GPU was" : "GPUs were",
        visible.empty() ? "" : " in CUDA_VISIBLE_DEVICES=" + visible));
  }

  absl::StatusOr<OpenDevices> Open(
      const ClientOptions& options,
      std::span<const std::string> names) const override {
    const std::string& library_dir = options.cuda_library_dir;
    const int first = options.first_gpu, device_count = options.device_count;
    ASSIGN_OR_RETURN(const Switches switches, ReadSwitches());
    ASSIGN_OR_RETURN(const auto driver, cuda::Open<Driver>(library_dir));
    ASSIGN_OR_RETURN(const int found, CountDevices(*driver));
    if (found < first + device_count) {
      return absl::UnavailableError(
          absl::StrCat(device_count, " GPUs are needed; there are ", found));
    }
    ASSIGN_OR_RETURN(const GpuSummary summary,
                     SummarizeGpus(*driver, first, device_count));

    std::shared_ptr<Collectives> collectives;
    if (device_count > 1 || options.mesh) {
      auto nccl = Communicators::Create(options, driver);
      if (!nccl.ok()) {
        return absl::UnavailableError(absl::StrCat(
            "GPU_NUM_DEVICES=", device_count,
            " needs NCCL, which could not start: ", nccl.status().message()));
      }
      collectives = std::make_shared<Collectives>(*std::move(nccl), options);
    }

    OpenDevices open = {.mixed = summary.mixed};
    const int64_t memory_bytes =
        options.memory_limit.value_or(summary.memory_bytes);
    bool has_matmuls = true, has_convolutions = true;
    for (int i = 0; i < device_count; ++i) {
      Libraries own = {.context = std::make_shared<Context>(driver, first + i),
                       .directory = library_dir,
                       .machine = summary.machine,
                       .memory_bytes = memory_bytes,
                       .switches = switches};
      own.tuner = std::make_unique<Tuner>(own.context, switches.tuning,
                                          collectives != nullptr);
      own.matmuls = ValueOrWarn(
          OpenCublasLt(library_dir, summary.machine, *own.context, *own.tuner),
          "cuBLASLt cannot be used, so matmuls run on slower kernels");
      own.convolutions = ValueOrWarn(
          OpenCudnn(own),
          "cuDNN cannot be used, so convolutions run on slower kernels");
      has_matmuls &= own.matmuls != nullptr;
      has_convolutions &= own.convolutions != nullptr;
      open.devices.push_back(NewDevice(names[i], i, std::move(own), collectives,
                                       switches, memory_bytes));
    }

    const auto [driver_version, capability] = summary.machine;
    proto::Hardware& hardware = open.hardware;
    hardware =
        HardwareFor(capability, summary.cores, has_matmuls, has_convolutions);
    hardware.set_memory_bytes(summary.memory_bytes);
    // Vector atomics need PTX 8.1. A named target never uses them, because its
    // file may be run with an older driver.
    hardware.set_vector_atomics(switches.atomics && capability >= 90 &&
                                driver_version >= 12010);
    if (!switches.bias) hardware.clear_matmul_bias();
    if (!switches.epilogues) hardware.clear_matmul_epilogues();
    if (!switches.padding) hardware.clear_padding();
    if (!switches.rows) hardware.clear_resident_rows();
    hardware.set_library_attention(switches.cudnn_attention &&
                                   has_convolutions && capability >= 80);
    if (!switches.attention) hardware.clear_fused_attention();
    return open;
  }

  std::optional<proto::Hardware> HardwareNamed(
      std::string_view name) const override {
    const Gpu* gpu = std::ranges::find(kGpus, absl::StripPrefix(name, "cuda:"),
                                       &Gpu::architecture);
    if (gpu == std::end(kGpus)) return std::nullopt;
    return HardwareFor(gpu->capability, gpu->cores, /*has_matmuls=*/true,
                       /*has_convolutions=*/true);
  }

  std::string ListHardware() const override {
    return absl::StrJoin(kGpus, ", ", [](std::string* text, const Gpu& gpu) {
      absl::StrAppend(text, "cuda:", gpu.architecture);
    });
  }

  std::string NameOf(const proto::Hardware& hardware) const override {
    return "cuda:" + hardware.architecture();
  }

  // The driver compiles PTX for any later architecture.
  bool Covers(const std::string& present,
              const std::string& needed) const override {
    return std::pair(present.size(), present) >=
           std::pair(needed.size(), needed);
  }
};

}  // namespace

const Platform& GetPlatform() {
  static const absl::NoDestructor<CudaPlatform> platform;
  return *platform;
}

}  // namespace tarry::runtime::cuda
