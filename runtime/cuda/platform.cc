#include "runtime/cuda/platform.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/libraries.h"
#include "runtime/threads.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// Bounds the pinned memory that the first upload of a large model takes.
constexpr int64_t kMaxStagedBytes = 256 << 20;

// Each is null if its library is missing or, for NCCL, not needed.
struct Libraries {
  std::unique_ptr<Planner<proto::Matmul>> matmuls;
  std::unique_ptr<Planner<proto::Convolution>> convolutions;
  std::shared_ptr<Collectives> collectives;
};

absl::Status MissingError(const char* library) {
  return absl::FailedPreconditionError(
      absl::StrCat("the executable needs ", library, ", which was not found"));
}

// The device's thread issues work and runs ahead of the GPU. A second thread
// follows behind, and calls back as each piece ends.
class CudaDevice final : public Device {
 public:
  CudaDevice(const std::string& name, int index,
             const std::shared_ptr<Context>& context, Libraries libraries)
      : Device(name, DeviceMemory(context)),
        index_(index),
        context_(context),
        driver_(context->driver()),
        pinned_(std::make_shared<Allocator>("the host's pinned memory",
                                            PinnedMemory(context))),
        libraries_(std::move(libraries)),
        follower_(absl::StrCat("tarry events:", index)) {}

  // The libraries' handles are destroyed in their own context.
  ~CudaDevice() override {
    if (context_->stream() != nullptr) context_->MakeCurrent().IgnoreError();
  }

  absl::Status Start() override {
    RETURN_IF_ERROR(context_->Start());
    ASSIGN_OR_RETURN(fault_, allocator().Allocate(sizeof(FaultRecord)));
    return absl::OkStatus();
  }

  bool uses_host_memory() const override { return false; }

  absl::Status Write(const std::byte* host, const Region& region,
                     std::byte* shard) override {
    if (region.bytes() == 0) return absl::OkStatus();
    if (staged_bytes_ > kMaxStagedBytes) {
      RETURN_IF_ERROR(driver_.cuStreamSynchronize(context_->stream()));
      std::erase_if(transfers_, [](const Transfer& t) { return !t.host; });
      staged_bytes_ = 0;
    }
    ASSIGN_OR_RETURN(std::byte * staging, Stage(region, nullptr));
    region.Extract(host, staging);
    return driver_.cuMemcpyHtoDAsync(DevicePointer(shard), staging,
                                     region.bytes(), context_->stream());
  }

  absl::Status Read(const std::byte* shard, const Region& region,
                    std::byte* host) override {
    if (region.bytes() == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(std::byte * staging, Stage(region, host));
    return driver_.cuMemcpyDtoHAsync(staging, DevicePointer(shard),
                                     region.bytes(), context_->stream());
  }

  absl::Status Copy(const std::byte* from, std::byte* to,
                    int64_t bytes) override {
    if (bytes == 0 || from == to) return absl::OkStatus();
    return driver_.cuMemcpyDtoDAsync(DevicePointer(to), DevicePointer(from),
                                     bytes, context_->stream());
  }

  absl::StatusOr<Routine> Prepare(const proto::Launch& launch,
                                  const proto::Kernel& kernel) override {
    ASSIGN_OR_RETURN(CUfunction function,
                     context_->LoadKernel(kernel.name(), kernel.code()));
    return Routine{[this, function, blocks = launch.tasks(),
                    threads = launch.threads(), integers = launch.integers()](
                       Pointers pointers, std::byte*) {
      return context_->Launch(function, blocks, threads, pointers, integers);
    }};
  }

  absl::StatusOr<Routine> Prepare(const proto::Matmul& matmul) override {
    if (!libraries_.matmuls) return MissingError("cuBLASLt");
    return libraries_.matmuls->Prepare(matmul);
  }

  absl::StatusOr<Routine> Prepare(
      const proto::Convolution& convolution) override {
    if (!libraries_.convolutions) return MissingError("cuDNN");
    return libraries_.convolutions->Prepare(convolution);
  }

  absl::StatusOr<Routine> Prepare(const proto::AllReduce& reduce) override {
    return libraries_.collectives->Prepare(reduce, index_, *context_);
  }

  absl::StatusOr<Routine> Prepare(const proto::AllGather& gather) override {
    return libraries_.collectives->Prepare(gather, index_, *context_);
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
    absl::Status read;
    if (read_fault && fault_ != nullptr) {
      read = Read(fault_.get(), {.row_bytes = sizeof(FaultRecord)},
                  reinterpret_cast<std::byte*>(fault.get()));
    }
    staged_bytes_ = 0;
    follower_.Push([this, event = RecordEvent(), read = std::move(read),
                    fault = std::move(fault), callback = std::move(callback),
                    transfers = std::exchange(transfers_, {})]() mutable {
      absl::Status status = event.ok() ? Await(event->get()) : event.status();
      status.Update(read);
      for (const auto& [staging, region, host] : transfers) {
        if (status.ok() && host != nullptr) region.Insert(staging.get(), host);
      }
      transfers.clear();
      callback(std::move(status), *fault);
    });
  }

 private:
  // Pinned memory that a copy on the stream uses.
  struct Transfer {
    Buffer staging;
    Region region;
    std::byte* host;  // Where a read ends up; null for a write.
  };

  absl::StatusOr<std::byte*> Stage(const Region& region, std::byte* host) {
    ASSIGN_OR_RETURN(Buffer staging, pinned_->Allocate(region.bytes()));
    staged_bytes_ += region.bytes();
    return transfers_.emplace_back(std::move(staging), region, host)
        .staging.get();
  }

  absl::StatusOr<std::shared_ptr<CUevent_st>> RecordEvent() const {
    if (context_->stream() == nullptr) {
      return absl::UnavailableError(absl::StrCat(name(), " did not start"));
    }
    ASSIGN_OR_RETURN(auto event,
                     Own(driver_.cuEventCreate, driver_.cuEventDestroy,
                         CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC));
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
  const std::shared_ptr<Allocator> pinned_;
  const Libraries libraries_;
  Buffer fault_;
  std::vector<Transfer> transfers_;  // Since the last `Finish`.
  int64_t staged_bytes_ = 0;
  WorkQueue follower_;
};

absl::StatusOr<int> CountDevices(const Driver& driver) {
  RETURN_IF_ERROR(driver.cuInit(0));
  int count = 0;
  RETURN_IF_ERROR(driver.cuDeviceGetCount(&count));
  if (count == 0) return absl::NotFoundError("the driver sees no device");
  return count;
}

// Kernels are built for the oldest of the devices, whose code runs on them all.
absl::StatusOr<proto::Target> DescribeTarget(const Driver& driver, int first,
                                             int device_count, bool has_matmuls,
                                             bool has_convolutions) {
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

  proto::Target target =
      TargetFor(capability, cores, has_matmuls, has_convolutions);
  target.set_device_count(device_count);
  target.set_memory_bytes(static_cast<int64_t>(least_bytes));
  return target;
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
    if (has_convolutions) target.add_convolution_dtypes(dtype);
  }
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
  ASSIGN_OR_RETURN(const auto driver, Open<Driver>(library_dir));
  ASSIGN_OR_RETURN(const int found, CountDevices(*driver));
  if (found < first + device_count) {
    return absl::UnavailableError(
        absl::StrCat(device_count, " GPUs are needed; there are ", found));
  }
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
  bool has_matmuls = true, has_convolutions = true;
  for (int i = 0; i < device_count; ++i) {
    const auto context = std::make_shared<Context>(driver, first + i);
    Libraries libraries{
        .matmuls = OpenCublasLt(library_dir, *context).value_or(nullptr),
        .convolutions = OpenCudnn(library_dir, *context).value_or(nullptr),
        .collectives = collectives};
    has_matmuls &= libraries.matmuls != nullptr;
    has_convolutions &= libraries.convolutions != nullptr;
    platform.devices.push_back(std::make_unique<CudaDevice>(
        options.NameOf(i), i, context, std::move(libraries)));
  }
  ASSIGN_OR_RETURN(platform.target,
                   DescribeTarget(*driver, first, device_count, has_matmuls,
                                  has_convolutions));
  return platform;
}

}  // namespace tarry::runtime::cuda
