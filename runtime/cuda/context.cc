#include "runtime/cuda/context.h"

#include <array>
#include <bit>
#include <utility>

#include "absl/container/inlined_vector.h"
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
  if (stream_ != nullptr) {
    driver_->cuStreamSynchronize(stream_).IgnoreError();
    driver_->cuStreamDestroy(stream_).IgnoreError();
  }
  for (CUmodule module : modules_)
    driver_->cuModuleUnload(module).IgnoreError();
  driver_->cuCtxSetCurrent(nullptr).IgnoreError();
  driver_->cuDevicePrimaryCtxRelease(device_).IgnoreError();
}

absl::Status Context::Start() {
  RETURN_IF_ERROR(driver_->cuDeviceGet(&device_, ordinal_));
  RETURN_IF_ERROR(driver_->cuDevicePrimaryCtxRetain(&context_, device_));
  RETURN_IF_ERROR(MakeCurrent());
  return driver_->cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING);
}

absl::Status Context::MakeCurrent() const {
  return driver_->cuCtxSetCurrent(context_);
}

absl::StatusOr<CUfunction> Context::LoadKernel(const std::string& name,
                                               const std::string& ptx) {
  if (auto it = kernels_.find(name); it != kernels_.end()) return it->second;
  std::array<char, 4096> log = {};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER,
                            CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log.data(), std::bit_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  if (const absl::Status status =
          driver_->cuModuleLoadDataEx(&module, ptx.c_str(), 2, options, values);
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

absl::Status Context::Launch(CUfunction kernel, int64_t blocks, int threads,
                             std::span<std::byte* const> pointers,
                             std::span<const int64_t> integers) const {
  if (blocks == 0) return absl::OkStatus();
  if (!std::in_range<int32_t>(blocks)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a kernel cannot have ", blocks, " blocks"));
  }
  absl::InlinedVector<const void*, 32> words;
  for (std::byte* const& pointer : pointers) words.push_back(&pointer);
  for (const int64_t& integer : integers) words.push_back(&integer);
  return driver_->cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0,
                                 stream_, const_cast<void**>(words.data()),
                                 nullptr);
}

std::unique_ptr<MemorySource> DeviceMemory(std::shared_ptr<Context> context) {
  return std::make_unique<DeviceMemorySource>(std::move(context));
}

std::unique_ptr<MemorySource> PinnedMemory(std::shared_ptr<Context> context) {
  return std::make_unique<PinnedMemorySource>(std::move(context));
}

}  // namespace tarry::runtime::cuda
