#include "runtime/cuda/platform.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/cuda/compatibility.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/fallback.h"
#include "runtime/cuda/libraries.h"
#include "runtime/cuda/switches.h"
#include "runtime/cuda/transfers.h"
#include "runtime/cuda/tuner.h"
#include "runtime/cuda/warning.h"
#include "runtime/threads.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// More than a client has, as a rule.
constexpr size_t kMostExecutionsUnderWay = 4;
// With fewer, all of a kernel's blocks run at once, whatever their size.
constexpr int64_t kLeastTunedThreads = 1 << 18;

// Each is null if its library is missing or, for NCCL, not needed.
struct Libraries {
  std::unique_ptr<Tuner> tuner;
  std::unique_ptr<Planner<proto::Matmul>> matmuls;
  std::unique_ptr<Planner<proto::Convolution>> convolutions;
  std::shared_ptr<Collectives> collectives;
};

absl::Status MissingError(const char* library) {
  return absl::FailedPreconditionError(absl::StrCat(
      "the executable needs ", library, ", which is missing or unusable"));
}

// The device's thread issues work and runs ahead of the GPU. A second thread
// follows behind, and calls back as each piece ends.
class CudaDevice final : public Device {
 public:
  CudaDevice(const std::string& name, int index,
             const std::shared_ptr<Context>& context, Libraries libraries,
             Switches switches, int64_t memory_bytes)
      : Device(name, DeviceMemory(context)),
        index_(index),
        context_(context),
        driver_(context->driver()),
        transfers_(name, context, memory_bytes, switches.uploads),
        fault_copies_(std::make_shared<Allocator>("the host's pinned memory",
                                                  PinnedMemory(context))),
        libraries_(std::move(libraries)),
        switches_(switches),
        follower_(absl::StrCat("tarry events:", index)) {}

  // The libraries' handles are destroyed in their own context.
  ~CudaDevice() override {
    if (context_->stream() != nullptr) context_->MakeCurrent().IgnoreError();
  }

  absl::Status Start() override {
    RETURN_IF_ERROR(context_->Start());
    RETURN_IF_ERROR(transfers_.Start());
    ASSIGN_OR_RETURN(fault_, allocator().Allocate(sizeof(FaultRecord)));
    // The record is read after the collectives, when allocating could deadlock.
    std::array<Buffer, kMostExecutionsUnderWay> cached;
    for (Buffer& copy : cached) {
      ASSIGN_OR_RETURN(copy, fault_copies_->Allocate(sizeof(FaultRecord)));
    }
    return absl::OkStatus();
  }

  bool uses_host_memory() const override { return false; }

  Buffer LendHostMemory(int64_t bytes) override {
    return transfers_.LendHostMemory(bytes);
  }

  void Prefetch(const Buffer& lent, int64_t bytes) override {
    transfers_.Prefetch(lent, bytes);
  }

  absl::Status Send(const Buffer& host, const Region& region,
                    std::byte* shard) override {
    return transfers_.Send(host, region, shard);
  }

  absl::Status Write(const std::byte* host, const Region& region,
                     std::byte* shard) override {
    return transfers_.Write(host, region, shard);
  }

  absl::Status Read(const std::byte* shard, const Region& region,
                    std::byte* host) override {
    return transfers_.Read(
        shard, region, host,
        shard == fault_.get() ? fault_copies_.get() : nullptr);
  }

  absl::Status Copy(const std::byte* from, std::byte* to,
                    int64_t bytes) override {
    if (bytes == 0 || from == to) return absl::OkStatus();
    return driver_.cuMemcpyDtoDAsync(DevicePointer(to), DevicePointer(from),
                                     bytes, context_->stream());
  }

  absl::StatusOr<Routine> Prepare(const proto::Launch& launch,
                                  const proto::Kernel& kernel) override {
    ASSIGN_OR_RETURN(
        CUfunction function,
        context_->LoadKernel(kernel.name(), kernel.code().c_str()));
    if (launch.shared_bytes() > 0) {
      RETURN_IF_ERROR(driver_.cuFuncSetAttribute(
          function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          launch.shared_bytes()));
    }
    const auto routine = [&](int parts) {
      const LaunchShape shape = {launch.tasks() * parts,
                                 launch.threads() / parts,
                                 launch.shared_bytes()};
      return Routine{[this, function, shape, integers = launch.integers()](
                         Pointers pointers, std::byte*) {
        return context_->Launch(function, shape, pointers, integers);
      }};
    };
    if (launch.fewest_threads() <= 0 || launch.threads() <= 0 ||
        launch.tasks() < kLeastTunedThreads / launch.threads() ||
        launch.tasks() > INT32_MAX / launch.threads()) {
      return routine(1);
    }
    std::vector<Candidate> shapes = {{"1", routine(1)}};
    for (int parts = 2; launch.threads() / parts >= launch.fewest_threads();
         parts *= 2) {
      shapes.push_back({absl::StrCat(parts), routine(parts)});
    }
    return libraries_.tuner->ChooseShape(
        absl::StrCat(kernel.name(), " ", launch.tasks(), ": "),
        std::move(shapes));
  }

  absl::StatusOr<Routine> Prepare(const proto::Matmul& matmul) override {
    if (!libraries_.matmuls) return MissingError("cuBLASLt");
    return PrepareWithFallback(*libraries_.matmuls, matmul, *context_);
  }

  absl::StatusOr<Routine> Prepare(
      const proto::Convolution& convolution) override {
    if (!libraries_.convolutions) return MissingError("cuDNN");
    return PrepareWithFallback(*libraries_.convolutions, convolution,
                               *context_);
  }

  absl::StatusOr<Routine> Prepare(const proto::AllReduce& reduce) override {
    proto::AllReduce call = reduce;
    if (!switches_.overlap) call.clear_overlapped_steps();
    return libraries_.collectives->Prepare(call, index_, *context_);
  }

  absl::StatusOr<Routine> Prepare(const proto::AllGather& gather) override {
    return libraries_.collectives->Prepare(gather, index_, *context_);
  }

  bool can_record() const override { return switches_.graphs; }

  absl::StatusOr<Recording> Record(
      absl::FunctionRef<absl::Status()> issue) override {
    return context_->Capture(issue);
  }

  std::unique_ptr<Stopwatch> NewStopwatch() override {
    return EventStopwatch(*context_);
  }

  std::byte* fault_record() override { return fault_.get(); }

  absl::Status ClearFault() override {
    static constexpr FaultRecord kClear;
    return Write(reinterpret_cast<const std::byte*>(&kClear),
                 {.row_bytes = sizeof(kClear)}, fault_.get());
  }

  absl::Status GuardCommit() override {
    if (!libraries_.collectives) return absl::OkStatus();
    return libraries_.collectives->ShareFlag(fault_.get(), index_, *context_);
  }

  void Finish(bool read_fault, Callback callback) override {
    auto fault = std::make_unique<FaultRecord>();
    absl::Status issued = transfers_.Join();
    if (read_fault && fault_ != nullptr) {
      issued.Update(Read(fault_.get(), {.row_bytes = sizeof(FaultRecord)},
                         reinterpret_cast<std::byte*>(fault.get())));
    }
    follower_.Push([this, event = RecordEvent(), issued = std::move(issued),
                    fault = std::move(fault), callback = std::move(callback),
                    transfers = transfers_.TakeIssued()]() mutable {
      absl::Status status = event.ok() ? Await(event->get()) : event.status();
      status.Update(issued);
      for (const auto& [staging, region, host, landing] : transfers) {
        if (status.ok() && host != nullptr) region.Insert(staging.get(), host);
      }
      transfers.clear();
      callback(std::move(status), *fault);
    });
  }

 private:
  absl::StatusOr<EventHandle> RecordEvent() const {
    if (context_->stream() == nullptr) {
      return absl::UnavailableError(absl::StrCat(name(), " did not start"));
    }
    ASSIGN_OR_RETURN(
        EventHandle event,
        context_->NewEvent(CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC));
    RETURN_IF_ERROR(driver_.cuEventRecord(event.get(), context_->stream()));
    return event;
  }

  absl::Status Await(CUevent event) const {
    RETURN_IF_ERROR(context_->MakeCurrent());
    Spin(
        [&] {
          return driver_.cuEventQuery.raw()(event) != CUDA_ERROR_NOT_READY;
        },
        kBriefSpin);
    return driver_.cuEventSynchronize(event);
  }

  const int index_;
  const std::shared_ptr<Context> context_;
  const Driver& driver_;
  Transfers transfers_;
  const std::shared_ptr<Allocator> fault_copies_;
  const Libraries libraries_;
  const Switches switches_;
  Buffer fault_;
  WorkQueue follower_;
};

absl::StatusOr<int> CountDevices(const Driver& driver) {
  RETURN_IF_ERROR(driver.cuInit(0));
  int count = 0;
  RETURN_IF_ERROR(driver.cuDeviceGetCount(&count));
  if (count == 0) return absl::NotFoundError("the driver sees no device");
  return count;
}

// The oldest of the devices, whose code runs on them all, and the least memory.
struct Survey {
  Hardware hardware;
  int cores;
  int64_t memory_bytes;
  bool mixed;  // Whether they are of several kinds.
};

absl::StatusOr<Survey> SurveyDevices(const Driver& driver, int first,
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
  return Survey{{version, capability},
                cores,
                static_cast<int64_t>(least_bytes),
                std::ranges::min(found) != std::ranges::max(found)};
}

proto::Target DescribeTarget(const Survey& survey, int device_count,
                             bool has_matmuls, bool has_convolutions) {
  const auto [driver_version, capability] = survey.hardware;
  proto::Target target =
      TargetFor(capability, survey.cores, has_matmuls, has_convolutions);
  // They came with PTX 8.1. A file has none, since it may meet an older driver.
  target.set_vector_atomics(capability >= 90 && driver_version >= 12010);
  target.set_device_count(device_count);
  target.set_memory_bytes(survey.memory_bytes);
  target.set_mixed(survey.mixed);
  return target;
}

// The library, or null after a warning that says what is `lost` without it.
template <typename T>
std::unique_ptr<T> ValueOrWarn(absl::StatusOr<std::unique_ptr<T>> library,
                               std::string_view lost) {
  if (!library.ok()) WarnOnce(lost, library.status().message());
  return std::move(library).value_or(nullptr);
}

}  // namespace

proto::Target TargetFor(int capability, int cores, bool has_matmuls,
                        bool has_convolutions) {
  proto::Target target;
  target.set_kind(proto::Target::CUDA);
  target.set_architecture(absl::StrCat("sm_", capability));
  target.set_core_count(cores);
  for (proto::DType dtype : {proto::F16, proto::BF16, proto::F32, proto::F64}) {
    if (dtype == proto::BF16 && capability < 80) continue;
    if (has_matmuls) target.add_matmul_dtypes(dtype);
    // cuDNN has no gradients for channels-last doubles.
    if (has_convolutions && dtype != proto::F64) {
      target.add_convolution_dtypes(dtype);
    }
  }
  target.set_matmul_bias(has_matmuls);
  target.set_fused_attention(capability >= 80);
  target.set_tunes(true);
  return target;
}

absl::StatusOr<int> CountDevices(const std::string& library_dir) {
  ASSIGN_OR_RETURN(const auto driver, Open<Driver>(library_dir));
  return CountDevices(*driver);
}

absl::StatusOr<std::string> IdentifyDevices(const std::string& library_dir) {
  ASSIGN_OR_RETURN(const auto driver, Open<Driver>(library_dir));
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

absl::StatusOr<Platform> OpenPlatform(const ClientOptions& options) {
  const std::string& library_dir = options.cuda_library_dir;
  const int first = options.first_gpu, device_count = options.device_count;
  ASSIGN_OR_RETURN(const Switches switches, Switches::FromEnvironment());
  ASSIGN_OR_RETURN(const auto driver, Open<Driver>(library_dir));
  ASSIGN_OR_RETURN(const int found, CountDevices(*driver));
  if (found < first + device_count) {
    return absl::UnavailableError(
        absl::StrCat(device_count, " GPUs are needed; there are ", found));
  }
  ASSIGN_OR_RETURN(const Survey survey,
                   SurveyDevices(*driver, first, device_count));
  std::shared_ptr<Collectives> collectives;
  if (device_count > 1 || options.mesh) {
    auto nccl = OpenNccl(options, driver);
    if (!nccl.ok()) {
      return absl::UnavailableError(absl::StrCat(
          "GPU_NUM_DEVICES=", device_count,
          " needs NCCL, which could not start: ", nccl.status().message()));
    }
    collectives = *std::move(nccl);
  }

  Platform platform;
  std::vector<std::shared_ptr<Context>> contexts;
  std::vector<Libraries> libraries(device_count);
  bool has_matmuls = true, has_convolutions = true;
  for (int i = 0; i < device_count; ++i) {
    const auto context = std::make_shared<Context>(driver, first + i);
    Libraries& own = libraries[i];
    own.tuner = std::make_unique<Tuner>(context, switches.tuning,
                                        collectives != nullptr);
    own.matmuls = ValueOrWarn(
        OpenCublasLt(library_dir, survey.hardware, *context, *own.tuner),
        "cuBLASLt cannot be used, so matmuls run on slower kernels");
    own.convolutions = ValueOrWarn(
        OpenCudnn(library_dir, survey.hardware, *context, *own.tuner),
        "cuDNN cannot be used, so convolutions run on slower kernels");
    own.collectives = collectives;
    has_matmuls &= own.matmuls != nullptr;
    has_convolutions &= own.convolutions != nullptr;
    contexts.push_back(context);
  }
  proto::Target& target = platform.target;
  target = DescribeTarget(survey, device_count, has_matmuls, has_convolutions);
  if (!switches.bias) target.clear_matmul_bias();
  if (!switches.attention) target.clear_fused_attention();
  if (!switches.atomics) target.clear_vector_atomics();
  for (int i = 0; i < device_count; ++i) {
    platform.devices.push_back(std::make_unique<CudaDevice>(
        options.NameOf(i), i, contexts[i], std::move(libraries[i]), switches,
        options.memory_limit.value_or(target.memory_bytes())));
  }
  return platform;
}

}  // namespace tarry::runtime::cuda
