// The CUDA driver, and one GPU's primary context with tarry's stream in it.

#ifndef TARRY_RUNTIME_CUDA_DRIVER_CONTEXT_H_
#define TARRY_RUNTIME_CUDA_DRIVER_CONTEXT_H_

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "runtime/cuda/driver/shared_library.h"
#include "runtime/device/allocator.h"
#include "runtime/device/device.h"
#include "runtime/device/timing.h"

namespace tarry::runtime::cuda {

struct Driver final : Library {
  explicit Driver(const std::string& directory)
      : Library(directory, {"libcuda.so.1"}) {}
  const char* Explain(int code) const override;

  TARRY_ENTRY_POINT(cuInit);
  TARRY_ENTRY_POINT(cuGetErrorName);
  TARRY_ENTRY_POINT(cuDriverGetVersion);
  TARRY_ENTRY_POINT(cuDeviceGetName);
  TARRY_ENTRY_POINT(cuDeviceGetCount);
  TARRY_ENTRY_POINT(cuDeviceGet);
  TARRY_ENTRY_POINT(cuDeviceGetUuid);
  TARRY_ENTRY_POINT(cuDeviceGetAttribute);
  TARRY_ENTRY_POINT(cuDeviceTotalMem);
  TARRY_ENTRY_POINT(cuDevicePrimaryCtxRetain);
  TARRY_ENTRY_POINT(cuDevicePrimaryCtxRelease);
  TARRY_ENTRY_POINT(cuCtxSetCurrent);
  TARRY_ENTRY_POINT(cuMemGetInfo);
  TARRY_ENTRY_POINT(cuMemAlloc);
  TARRY_ENTRY_POINT(cuMemFree);
  TARRY_ENTRY_POINT(cuMemHostAlloc);
  TARRY_ENTRY_POINT(cuMemFreeHost);
  TARRY_ENTRY_POINT(cuMemcpyHtoDAsync);
  TARRY_ENTRY_POINT(cuMemcpyDtoHAsync);
  TARRY_ENTRY_POINT(cuMemcpyDtoDAsync);
  TARRY_ENTRY_POINT(cuMemcpyAsync);
  TARRY_ENTRY_POINT(cuMemcpy2DAsync);
  TARRY_ENTRY_POINT(cuMemsetD8Async);
  TARRY_ENTRY_POINT(cuStreamCreateWithPriority);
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
  TARRY_ENTRY_POINT(cuFuncSetAttribute);
  TARRY_ENTRY_POINT(cuLaunchKernel);
  TARRY_ENTRY_POINT(cuStreamBeginCapture);
  TARRY_ENTRY_POINT(cuStreamEndCapture);
  TARRY_ENTRY_POINT(cuGraphInstantiate);
  TARRY_ENTRY_POINT(cuGraphUpload);
  TARRY_ENTRY_POINT(cuGraphLaunch);
  TARRY_ENTRY_POINT(cuGraphDestroy);
  TARRY_ENTRY_POINT(cuGraphExecDestroy);
  // cuda.h maps this name to a _v2 symbol, which drivers before 12.8 lack.
  EntryPoint<decltype(::cuEventElapsedTime)> elapsed_time{*this,
                                                          "cuEventElapsedTime"};
};

inline CUdeviceptr DevicePointer(const std::byte* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

// An event, which keeps its context alive.
using EventHandle = std::shared_ptr<CUevent_st>;

struct LaunchShape {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

// A device computes on one stream, which waits for any other that has touched
// its buffers. So memory may be reused as soon as its work has been issued.
class Context : public std::enable_shared_from_this<Context> {
 public:
  Context(std::shared_ptr<const Driver> driver, int ordinal)
      : driver_(std::move(driver)), ordinal_(ordinal) {}
  ~Context();

  // Leaves the context current on this thread.
  absl::Status Start();
  absl::Status MakeCurrent() const;

  const Driver& driver() const { return *driver_; }
  int ordinal() const { return ordinal_; }
  CUstream stream() const { return stream_; }
  // The kind of GPU and the driver's version.
  const std::string& model() const { return model_; }

  // The stream lasts as long as the context. `urgent` gives it high priority.
  absl::StatusOr<CUstream> NewStream(bool urgent);
  absl::StatusOr<EventHandle> NewEvent(unsigned flags) const;
  // Makes future work on `second` wait for the work issued so far on `first`.
  absl::Status Order(CUstream first, CUstream second) const;

  // Each name is loaded once.
  absl::StatusOr<CUfunction> LoadKernel(const std::string& name,
                                        const char* ptx);
  // `parameters` holds the address of each kernel argument.
  absl::Status Launch(CUfunction kernel, LaunchShape shape,
                      std::span<const void*> parameters) const;

  // As `Device::Record`: a CUDA graph.
  absl::StatusOr<Device::Recording> Capture(
      absl::FunctionRef<absl::Status()> issue);

 private:
  void DestroyDroppedGraphs();

  const std::shared_ptr<const Driver> driver_;
  const int ordinal_;
  std::string model_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  std::vector<CUstream> streams_;  // All, `stream_` too.
  CUevent order_ = nullptr;
  std::vector<CUmodule> modules_;
  absl::flat_hash_map<std::string, CUfunction> kernels_;
  // Destroying a graph frees memory, which can deadlock while this device is in
  // a collective that another device has yet to issue. So dropped graphs wait
  // here for the next capture, or for the destructor.
  absl::Mutex mutex_;
  std::vector<CUgraphExec> dropped_graphs_;
};

// Times the context's stream with events.
std::unique_ptr<Stopwatch> EventStopwatch(const Context& context);

// Each source keeps the context alive while any of its buffers is.
std::unique_ptr<MemorySource> DeviceMemory(std::shared_ptr<Context> context);
std::unique_ptr<MemorySource> PinnedMemory(std::shared_ptr<Context> context);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_DRIVER_CONTEXT_H_
