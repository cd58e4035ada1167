#include "runtime/cuda/driver/context.h"

#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

class DeviceMemorySource final : public MemorySource {
 public:
  explicit DeviceMemorySource(std::shared_ptr<Context> context)
      : context_(std::move(context)) {}

  std::byte* Allocate(int64_t bytes) override {
    CUdeviceptr block = 0;
    if (!context_->driver().cuMemAlloc(&block, bytes).ok()) return nullptr;
    return std::bit_cast<std::byte*>(block);
  }

  void Free(std::byte* block) override {
    const Driver& driver = context_->driver();
    context_->MakeCurrent().IgnoreError();
    // Work that has been issued may still use the block.
    driver.cuStreamSynchronize(context_->stream()).IgnoreError();
    driver.cuMemFree(DevicePointer(block)).IgnoreError();
  }

 private:
  const std::shared_ptr<Context> context_;
};

class PinnedMemorySource final : public MemorySource {
 public:
  explicit PinnedMemorySource(std::shared_ptr<Context> context)
      : context_(std::move(context)) {}

  std::byte* Allocate(int64_t bytes) override {
    void* block = nullptr;
    const absl::Status status = context_->driver().cuMemHostAlloc(
        &block, bytes, CU_MEMHOSTALLOC_PORTABLE);
    return status.ok() ? static_cast<std::byte*>(block) : nullptr;
  }

  void Free(std::byte* block) override {
    context_->MakeCurrent().IgnoreError();
    context_->driver().cuMemFreeHost(block).IgnoreError();
  }

 private:
  const std::shared_ptr<Context> context_;
};

class Events final : public Stopwatch {
 public:
  explicit Events(const Context& context) : context_(context) {}

  absl::Status Mark() override {
    ASSIGN_OR_RETURN(EventHandle event, context_.NewEvent(CU_EVENT_DEFAULT));
    RETURN_IF_ERROR(
        context_.driver().cuEventRecord(event.get(), context_.stream()));
    events_.push_back(std::move(event));
    return absl::OkStatus();
  }

  // Sums adjacent intervals, since a float is too coarse for a long time.
  absl::StatusOr<std::vector<int64_t>> Read() override {
    if (events_.empty()) return std::vector<int64_t>();
    const Driver& driver = context_.driver();
    RETURN_IF_ERROR(driver.cuEventSynchronize(events_.back().get()));
    std::vector<int64_t> times = {0};
    for (size_t i = 1; i < events_.size(); ++i) {
      float milliseconds = 0;
      RETURN_IF_ERROR(driver.elapsed_time(&milliseconds, events_[i - 1].get(),
                                          events_[i].get()));
      times.push_back(times.back() + std::llround(1e6 * milliseconds));
    }
    return times;
  }

 private:
  const Context& context_;
  std::vector<EventHandle> events_;
};

}  // namespace

const char* Driver::Explain(int code) const {
  const char* name = nullptr;
  cuGetErrorName.raw()(static_cast<CUresult>(code), &name);
  return name;
}

// Errors are ignored: at exit, the driver may already have shut down.
Context::~Context() {
  if (context_ == nullptr) return;
  MakeCurrent().IgnoreError();
  for (CUstream stream : streams_) {
    driver_->cuStreamSynchronize(stream).IgnoreError();
    driver_->cuStreamDestroy(stream).IgnoreError();
  }
  if (order_ != nullptr) driver_->cuEventDestroy(order_).IgnoreError();
  DestroyDroppedGraphs();
  for (CUmodule module : modules_)
    driver_->cuModuleUnload(module).IgnoreError();
  driver_->cuCtxSetCurrent(nullptr).IgnoreError();
  driver_->cuDevicePrimaryCtxRelease(device_).IgnoreError();
}

absl::Status Context::Start() {
  RETURN_IF_ERROR(driver_->cuDeviceGet(&device_, ordinal_));
  RETURN_IF_ERROR(driver_->cuDevicePrimaryCtxRetain(&context_, device_));
  RETURN_IF_ERROR(MakeCurrent());
  std::array<char, 256> name = {};
  int version = 0;
  RETURN_IF_ERROR(
      driver_->cuDeviceGetName(name.data(), name.size() - 1, device_));
  RETURN_IF_ERROR(driver_->cuDriverGetVersion(&version));
  model_ = absl::StrCat(name.data(), ", driver ", version);
  RETURN_IF_ERROR(driver_->cuEventCreate(&order_, CU_EVENT_DISABLE_TIMING));
  ASSIGN_OR_RETURN(stream_, NewStream(/*urgent=*/false));
  return absl::OkStatus();
}

absl::StatusOr<CUstream> Context::NewStream(bool urgent) {
  CUstream stream = nullptr;
  RETURN_IF_ERROR(driver_->cuStreamCreateWithPriority(
      &stream, CU_STREAM_NON_BLOCKING, urgent ? -1 : 0));
  return streams_.emplace_back(stream);
}

absl::StatusOr<EventHandle> Context::NewEvent(unsigned flags) const {
  CUevent event = nullptr;
  RETURN_IF_ERROR(driver_->cuEventCreate(&event, flags));
  return EventHandle(event, [self = shared_from_this()](CUevent event) {
    self->driver_->cuEventDestroy(event).IgnoreError();
  });
}

absl::Status Context::Order(CUstream first, CUstream second) const {
  RETURN_IF_ERROR(driver_->cuEventRecord(order_, first));
  return driver_->cuStreamWaitEvent(second, order_, 0);
}

absl::Status Context::MakeCurrent() const {
  return driver_->cuCtxSetCurrent(context_);
}

absl::StatusOr<CUfunction> Context::LoadKernel(const std::string& name,
                                               const char* ptx) {
  if (auto it = kernels_.find(name); it != kernels_.end()) return it->second;
  std::array<char, 4096> log = {};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER,
                            CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log.data(), std::bit_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  if (const absl::Status status =
          driver_->cuModuleLoadDataEx(&module, ptx, 2, options, values);
      !status.ok()) {
    return absl::InternalError(absl::StrCat(
        "cannot load kernel ", name, ": ", status.message(), "\n", log.data()));
  }
  modules_.push_back(module);
  CUfunction kernel = nullptr;
  RETURN_IF_ERROR(driver_->cuModuleGetFunction(&kernel, module, name.c_str()));
  kernels_.emplace(name, kernel);
  return kernel;
}

absl::Status Context::Launch(CUfunction kernel, LaunchShape shape,
                             std::span<const void*> parameters) const {
  const auto [blocks, threads, shared_bytes] = shape;
  if (blocks == 0) return absl::OkStatus();
  if (!std::in_range<int32_t>(blocks)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a kernel cannot have ", blocks, " blocks"));
  }
  return driver_->cuLaunchKernel(
      kernel, blocks, 1, 1, threads, 1, 1, shared_bytes, stream_,
      const_cast<void**>(parameters.data()), nullptr);
}

absl::StatusOr<Device::Recording> Context::Capture(
    absl::FunctionRef<absl::Status()> issue) {
  DestroyDroppedGraphs();
  // In the global mode, other threads could not wait for events meanwhile.
  RETURN_IF_ERROR(driver_->cuStreamBeginCapture(
      stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  absl::Status status = issue();
  CUgraph source = nullptr;
  const CUresult ended = driver_->cuStreamEndCapture.raw()(stream_, &source);
  // In any mode, another thread's device-wide sync invalidates the capture.
  if (ended == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) {
    return absl::UnavailableError(
        "its captures are invalidated, perhaps by a thread that synchronizes "
        "the device");
  }
  if (ended != CUDA_SUCCESS) {
    status.Update(driver_->Error("cuStreamEndCapture", ended));
  }
  CUgraphExec handle = nullptr;
  if (status.ok()) status = driver_->cuGraphInstantiate(&handle, source, 0);
  if (source != nullptr) driver_->cuGraphDestroy(source).IgnoreError();
  RETURN_IF_ERROR(status);
  const std::shared_ptr<CUgraphExec_st> graph(
      handle, [self = shared_from_this()](CUgraphExec dropped) {
        absl::MutexLock lock(self->mutex_);
        self->dropped_graphs_.push_back(dropped);
      });
  // Otherwise the first launch would allocate, perhaps after a collective.
  RETURN_IF_ERROR(driver_->cuGraphUpload(handle, stream_));
  return [this, graph] { return driver_->cuGraphLaunch(graph.get(), stream_); };
}

void Context::DestroyDroppedGraphs() {
  absl::MutexLock lock(mutex_);
  for (CUgraphExec graph : std::exchange(dropped_graphs_, {})) {
    driver_->cuGraphExecDestroy(graph).IgnoreError();
  }
}

std::unique_ptr<Stopwatch> EventStopwatch(const Context& context) {
  return std::make_unique<Events>(context);
}

std::unique_ptr<MemorySource> DeviceMemory(std::shared_ptr<Context> context) {
  return std::make_unique<DeviceMemorySource>(std::move(context));
}

std::unique_ptr<MemorySource> PinnedMemory(std::shared_ptr<Context> context) {
  return std::make_unique<PinnedMemorySource>(std::move(context));
}

}  // namespace tarry::runtime::cuda
