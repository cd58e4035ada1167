// The CUDA driver, and one GPU's primary context with tarry's stream in it.

#ifndef TARRY_RUNTIME_CUDA_CONTEXT_H_
#define TARRY_RUNTIME_CUDA_CONTEXT_H_

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/allocator.h"
#include "runtime/cuda/library.h"

namespace tarry::runtime::cuda {

struct Driver final : Library {
  explicit Driver(const std::string& directory)
      : Library(directory, {"libcuda.so.1"}) {}
  const char* Explain(int code) const override;

  TARRY_ENTRY_POINT(cuInit);
  TARRY_ENTRY_POINT(cuGetErrorName);
  TARRY_ENTRY_POINT(cuDeviceGetCount);
  TARRY_ENTRY_POINT(cuDeviceGet);
  TARRY_ENTRY_POINT(cuDeviceGetUuid);
  TARRY_ENTRY_POINT(cuDeviceGetAttribute);
  TARRY_ENTRY_POINT(cuDeviceTotalMem);
  TARRY_ENTRY_POINT(cuDevicePrimaryCtxRetain);
  TARRY_ENTRY_POINT(cuDevicePrimaryCtxRelease);
  TARRY_ENTRY_POINT(cuCtxSetCurrent);
  TARRY_ENTRY_POINT(cuMemAlloc);
  TARRY_ENTRY_POINT(cuMemFree);
  TARRY_ENTRY_POINT(cuMemHostAlloc);
  TARRY_ENTRY_POINT(cuMemFreeHost);
  TARRY_ENTRY_POINT(cuMemcpyHtoDAsync);
  TARRY_ENTRY_POINT(cuMemcpyDtoHAsync);
  TARRY_ENTRY_POINT(cuMemcpyDtoDAsync);
  TARRY_ENTRY_POINT(cuMemsetD8Async);
  TARRY_ENTRY_POINT(cuStreamCreate);
  TARRY_ENTRY_POINT(cuStreamDestroy);
  TARRY_ENTRY_POINT(cuStreamSynchronize);
  TARRY_ENTRY_POINT(cuStreamWaitEvent);
  TARRY_ENTRY_POINT(cuEventCreate);
  TARRY_ENTRY_POINT(cuEventRecord);
  TARRY_ENTRY_POINT(cuEventQuery);
  TARRY_ENTRY_POINT(cuEventSynchronize);
  TARRY_ENTRY_POINT(cuEventDestroy);
  TARRY_ENTRY_POINT(cuModuleLoadDataEx);
  TARRY_ENTRY_POINT(cuModuleGetFunction);
  TARRY_ENTRY_POINT(cuModuleUnload);
  TARRY_ENTRY_POINT(cuLaunchKernel);
};

inline CUdeviceptr DevicePointer(const std::byte* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

// All of a device's work is on the one stream. So memory may be reused as soon
// as the work on it has been issued.
class Context {
 public:
  Context(std::shared_ptr<const Driver> driver, int ordinal)
      : driver_(std::move(driver)), ordinal_(ordinal) {}
  ~Context();

  // Leaves the context current on this thread.
  absl::Status Start();
  absl::Status MakeCurrent() const;

  const Driver& driver() const { return *driver_; }
  CUstream stream() const { return stream_; }

  // Each name is loaded once.
  absl::StatusOr<CUfunction> LoadKernel(const std::string& name,
                                        const std::string& ptx);
  absl::Status Launch(CUfunction kernel, int64_t blocks, int threads,
                      std::span<std::byte* const> pointers,
                      std::span<const int64_t> integers) const;

 private:
  const std::shared_ptr<const Driver> driver_;
  const int ordinal_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  std::vector<CUmodule> modules_;
  absl::flat_hash_map<std::string, CUfunction> kernels_;
};

// Each keeps the context alive for as long as a buffer is.
std::unique_ptr<MemorySource> DeviceMemory(std::shared_ptr<Context> context);
std::unique_ptr<MemorySource> PinnedMemory(std::shared_ptr<Context> context);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_CONTEXT_H_
