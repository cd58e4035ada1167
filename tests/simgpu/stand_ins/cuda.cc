// The CUDA driver's entry points, for H100s.

#include "cuda.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "support/math.h"
#include "support/status.h"
#include "tests/simgpu/api.h"
#include "tests/simgpu/capture.h"
#include "tests/simgpu/device.h"
#include "tests/simgpu/memory.h"
#include "tests/simgpu/module.h"
#include "tests/simgpu/settings.h"
#include "tests/simgpu/stand_ins/driver.h"

namespace tarry::simgpu {
namespace {

constexpr Dim3 kMaxGrid = {0x7FFFFFFF, 65535, 65535};
constexpr Dim3 kMaxBlock = {1024, 1024, 64};
constexpr int kMaxThreads = 1024;
// A kernel has to ask for more. The most is what an sm_86 has, the least of all
// that run attention.
constexpr int kDefaultSharedBytes = 48 << 10;
constexpr int kMaxSharedBytes = 99 << 10;
constexpr size_t kMaxSampledCopyBytes = 1 << 20;

std::array<Device, 64> devices;
std::atomic<int> device_count = 0;

struct Event {
  using Handle = CUevent;
  Device* device = nullptr;
  bool is_timed = false;
  std::mutex mutex;
  Point point;
  std::shared_ptr<int64_t> microseconds;  // Once `point` is reached.
};

struct LoadedModule {
  using Handle = CUmodule;
  std::shared_ptr<Module> module;
};

struct KernelFunction {
  using Handle = CUfunction;
  std::weak_ptr<Module> module;
  const Kernel* kernel;
  int64_t most_shared_bytes = kDefaultSharedBytes;
};

CUresult CheckOrdinal(int ordinal) {
  if (!device_count) return CUDA_ERROR_NOT_INITIALIZED;
  return ordinal >= 0 && ordinal < device_count ? CUDA_SUCCESS
                                                : CUDA_ERROR_INVALID_DEVICE;
}

CUresult Wait(const Point& point, bool may_block = true) {
  RETURN_IF_FAILED(CheckSafeCall());
  if (!Stream::Reach(point, may_block)) return CUDA_ERROR_NOT_READY;
  return point.stream->device().fault;
}

CUresult Wait(CUevent handle, bool may_block) {
  const auto event = Table<Event>().Find(handle);
  if (!event) return Reject(CUDA_ERROR_INVALID_HANDLE, "unknown event");
  std::unique_lock lock(event->mutex);
  const Point point = event->point;
  lock.unlock();
  return point.stream ? Wait(point, may_block) : CUDA_SUCCESS;
}

void Synchronize(const Device& device) {
  for (const auto& stream : Streams().All()) {
    if (&stream->device() == &device) Stream::Reach(stream->End());
  }
}

// Like the driver, waits for the device first.
CUresult Release(uint64_t address, bool is_pinned, Where where) {
  if (const CUresult result = CheckContext(where);
      result && (!CurrentDevice() || result != CurrentDevice()->fault)) {
    return result;
  }
  RETURN_IF_FAILED(CheckSafeCall(where));
  if (!address) return CUDA_SUCCESS;
  const absl::StatusOr<Region> region = FindRegion(address, 1);
  Note(CurrentDevice()->ordinal, "free",
       {{"bytes", static_cast<int64_t>(region.value_or(Region()).size)}});
  if (!region.ok() || region->begin != address ||
      (region->owner == kHost) != is_pinned) {
    return Reject(CUDA_ERROR_INVALID_VALUE, "not such an allocation", where);
  }
  const Device& device = is_pinned ? *CurrentDevice() : devices[region->owner];
  Synchronize(device);
  Free(address);
  return device.fault;
}

CUresult CheckRange(uint64_t address, size_t bytes, Where where) {
  const absl::Status status =
      FindRegion(CurrentDevice()->ordinal, address, bytes).status();
  return status.ok()
             ? CUDA_SUCCESS
             : Reject(CUDA_ERROR_INVALID_VALUE, status.message(), where);
}

// One end of a copy. Pageable memory is the only kind that is not looked up.
struct End {
  uint64_t address;
  std::byte* pageable = nullptr;
  bool may_be_remote = false;  // On another device than the current one.

  absl::StatusOr<std::byte*> Locate(size_t bytes) const {
    if (pageable) return pageable;
    ASSIGN_OR_RETURN(const Region region, FindRegion(address, bytes));
    return region.At(address);
  }
};

End HostEnd(const void* pointer) {
  const auto address = reinterpret_cast<uint64_t>(pointer);
  if (IsDeviceAddress(address) || FindRegion(address, 1).ok()) return {address};
  return {address, static_cast<std::byte*>(const_cast<void*>(pointer))};
}

End UnifiedEnd(uint64_t address) {
  return {.address = address, .may_be_remote = true};
}

// The legacy default stream has to be named: a null handle is still a mistake.
CUstream ResolveLegacy(CUstream handle) {
  if (handle != CU_STREAM_LEGACY || !CurrentDevice()) return handle;
  static std::mutex mutex;
  static std::array<CUstream, devices.size()> legacy = {};
  std::lock_guard lock(mutex);
  CUstream& stream = legacy[CurrentDevice()->ordinal];
  if (!stream) {
    stream = Streams().Add(std::make_shared<Stream>(*CurrentDevice()));
  }
  return stream;
}

CUresult Copy(End to, End from, size_t bytes, CUstream handle,
              std::string_view what, Where where = Where::current()) {
  RETURN_IF_FAILED(CheckStream(handle, where));
  if (!bytes) return CUDA_SUCCESS;
  for (const End& end : {to, from}) {
    if (end.may_be_remote && FindRegion(end.address, bytes).ok()) continue;
    if (!end.pageable) RETURN_IF_FAILED(CheckRange(end.address, bytes, where));
  }
  if (to.address != from.address && to.address < from.address + bytes &&
      from.address < to.address + bytes) {
    return Reject(CUDA_ERROR_INVALID_VALUE, "the ranges overlap", where);
  }
  const auto stream = Streams().Find(handle);
  if (to.pageable || from.pageable) {
    RETURN_IF_FAILED(CheckNotCaptured(*stream, where));
  }
  // The driver is done with pageable memory when the call returns.
  auto staged = std::make_shared<std::vector<std::byte>>();
  if (from.pageable) {
    staged->assign(from.pageable, from.pageable + bytes);
    from.pageable = staged->data();
  }
  const auto copy = [to, from, bytes, staged]() -> absl::Status {
    ASSIGN_OR_RETURN(std::byte* const target, to.Locate(bytes));
    ASSIGN_OR_RETURN(const std::byte* const source, from.Locate(bytes));
    if (bytes <= kMaxSampledCopyBytes || !SampledBlocks()) {
      std::memmove(target, source, bytes);
    }
    return absl::OkStatus();
  };
  Issue(*stream, copy, what,
        {{"bytes", static_cast<int64_t>(bytes)},
         {"from", static_cast<int64_t>(from.address)},
         {"stream", stream->id()}});
  return to.pageable ? Wait(stream->End()) : CUDA_SUCCESS;
}

// Empty if the kernel can be launched so.
std::string LaunchObjection(const Kernel& kernel, Dim3 grid, Dim3 block) {
  for (int axis = 0; axis < 3; ++axis) {
    if (!grid[axis] || grid[axis] > kMaxGrid[axis]) {
      return absl::StrCat("a grid dimension of ", grid[axis]);
    }
    if (!block[axis] || block[axis] > kMaxBlock[axis]) {
      return absl::StrCat("a block dimension of ", block[axis]);
    }
  }
  if (Product(block) > kMaxThreads) return "too many threads in a block";
  if (Product(block) > Product(kernel.max_threads.value_or(block))) {
    return "more threads than its .maxntid";
  }
  if (block != kernel.required_threads.value_or(block)) {
    return "a block that differs from its .reqntid";
  }
  return "";
}

}  // namespace

CUresult CheckContext(Where where) {
  if (!device_count) return CUDA_ERROR_NOT_INITIALIZED;
  if (!CurrentDevice()) {
    return Reject(CUDA_ERROR_INVALID_CONTEXT, "no context is current", where);
  }
  if (!CurrentDevice()->references) {
    return Reject(CUDA_ERROR_CONTEXT_IS_DESTROYED,
                  "the current context was released", where);
  }
  return CurrentDevice()->fault;
}

CUresult CheckStream(CUstream stream, Where where) {
  RETURN_IF_FAILED(CheckContext(where));
  if (FindCurrentStream(stream)) return CUDA_SUCCESS;
  return Reject(CUDA_ERROR_INVALID_HANDLE, kNotACurrentStream, where);
}

extern "C" {

CUresult cuInit(unsigned flags) {
  if (flags) return Reject(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
  static std::once_flag numbered;
  std::call_once(numbered, [] {
    for (int i = 0; Device& device : devices) device.ordinal = i++;
  });
  device_count = static_cast<int>(
      std::min(IntegerSetting("SIM_GPU_COUNT", 1), std::ssize(devices)));
  return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAME(code) \
  case code:       \
    *name = #code; \
    return CUDA_SUCCESS
  switch (error) {
    NAME(CUDA_SUCCESS);
    NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED);
    NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    NAME(CUDA_ERROR_ILLEGAL_INSTRUCTION);
    NAME(CUDA_ERROR_INVALID_CONTEXT);
    NAME(CUDA_ERROR_INVALID_DEVICE);
    NAME(CUDA_ERROR_INVALID_HANDLE);
    NAME(CUDA_ERROR_INVALID_PTX);
    NAME(CUDA_ERROR_INVALID_VALUE);
    NAME(CUDA_ERROR_LAUNCH_FAILED);
    NAME(CUDA_ERROR_LAUNCH_TIMEOUT);
    NAME(CUDA_ERROR_MISALIGNED_ADDRESS);
    NAME(CUDA_ERROR_NOT_FOUND);
    NAME(CUDA_ERROR_NOT_INITIALIZED);
    NAME(CUDA_ERROR_NOT_READY);
    NAME(CUDA_ERROR_NOT_SUPPORTED);
    NAME(CUDA_ERROR_NO_DEVICE);
    NAME(CUDA_ERROR_OUT_OF_MEMORY);
    NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    default:
      *name = nullptr;
      return CUDA_ERROR_INVALID_VALUE;
  }
#undef NAME
}

CUresult cuDeviceGetCount(int* count) {
  RETURN_IF_FAILED(CheckOrdinal(0));
  *count = device_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  RETURN_IF_FAILED(CheckOrdinal(ordinal));
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = static_cast<int>(DriverVersion());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  RETURN_IF_FAILED(CheckOrdinal(device));
  if (name == nullptr || capacity <= 0) return CUDA_ERROR_INVALID_VALUE;
  std::snprintf(name, capacity, "a simulated H100");
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  RETURN_IF_FAILED(CheckOrdinal(device));
  *bytes = DeviceCapacity();
  return CUDA_SUCCESS;
}

// Each process has GPUs of its own, unless SIM_GPU_HOST names a host to share.
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  RETURN_IF_FAILED(CheckOrdinal(device));
  const int64_t words[] = {IntegerSetting("SIM_GPU_HOST", getpid()), device};
  std::memcpy(uuid->bytes, words, sizeof(words));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute,
                              CUdevice device) {
  RETURN_IF_FAILED(CheckOrdinal(device));
  const auto capability = static_cast<int>(Capability());
  const bool is_smaller = device > 0 && IntegerSetting("SIM_GPU_MIXED", 0) != 0;
  const std::pair<CUdevice_attribute, int> attributes[] = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, capability / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, capability % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, is_smaller ? 114 : 132},
  };
  for (const auto& [known, answer] : attributes) {
    if (known != attribute) continue;
    *value = answer;
    return CUDA_SUCCESS;
  }
  return Reject(CUDA_ERROR_NOT_SUPPORTED, "that attribute is not simulated");
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  RETURN_IF_FAILED(CheckOrdinal(device));
  ++devices[device].references;
  *context = reinterpret_cast<CUcontext>(&devices[device]);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  RETURN_IF_FAILED(CheckOrdinal(ordinal));
  Device& device = devices[ordinal];
  if (!device.references) {
    return Reject(CUDA_ERROR_INVALID_CONTEXT, "it was not retained");
  }
  if (--device.references) return CUDA_SUCCESS;
  // A faulted device drops what is still queued.
  device.fault = CUDA_ERROR_CONTEXT_IS_DESTROYED;
  Synchronize(device);
  FreeAll(ordinal);
  device.fault = CUDA_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  RETURN_IF_FAILED(CheckOrdinal(0));
  auto* device = reinterpret_cast<Device*>(context);
  if (device && (device < devices.begin() || device >= devices.end())) {
    return Reject(CUDA_ERROR_INVALID_CONTEXT, "unknown context");
  }
  CurrentDevice() = device;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  RETURN_IF_FAILED(CheckContext());
  RETURN_IF_FAILED(CheckNoneCaptured(*CurrentDevice()));
  Synchronize(*CurrentDevice());
  return CurrentDevice()->fault;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  RETURN_IF_FAILED(CheckContext());
  if (free == nullptr || total == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *total = DeviceCapacity();
  *free =
      *total - std::min<size_t>(UsedBytes(CurrentDevice()->ordinal), *total);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  RETURN_IF_FAILED(CheckContext());
  RETURN_IF_FAILED(CheckSafeCall());
  if (!bytes) return Reject(CUDA_ERROR_INVALID_VALUE, "a size of 0");
  Note(CurrentDevice()->ordinal, "allocate");
  *pointer = Allocate(CurrentDevice()->ordinal, bytes).value_or(0);
  return *pointer ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return Release(pointer, /*is_pinned=*/false, Where::current());
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned) {
  RETURN_IF_FAILED(CheckContext());
  RETURN_IF_FAILED(CheckSafeCall());
  if (!bytes) return Reject(CUDA_ERROR_INVALID_VALUE, "a size of 0");
  Note(CurrentDevice()->ordinal, "allocate");
  const std::optional<uint64_t> address = Allocate(kHost, bytes);
  if (!address) return CUDA_ERROR_OUT_OF_MEMORY;
  *pointer = FindRegion(*address, bytes)->data;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* pointer) {
  return Release(reinterpret_cast<uint64_t>(pointer), /*is_pinned=*/true,
                 Where::current());
}

CUresult cuMemHostGetFlags(unsigned* flags, void* pointer) {
  RETURN_IF_FAILED(CheckContext());
  const auto region = FindRegion(reinterpret_cast<uint64_t>(pointer), 1);
  if (!region.ok() || region->owner != kHost) return CUDA_ERROR_INVALID_VALUE;
  *flags = CU_MEMHOSTALLOC_PORTABLE;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes,
                           CUstream stream) {
  return Copy({to}, HostEnd(from), bytes, stream, "upload");
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return Copy(HostEnd(to), {from}, bytes, stream, "download");
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return Copy({to}, {from}, bytes, stream, "copy");
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                       CUstream stream) {
  return Copy(UnifiedEnd(to), UnifiedEnd(from), bytes, stream, "copy");
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  if (copy->srcMemoryType != CU_MEMORYTYPE_UNIFIED ||
      copy->dstMemoryType != CU_MEMORYTYPE_UNIFIED || copy->srcXInBytes ||
      copy->srcY || copy->dstXInBytes || copy->dstY) {
    return Reject(CUDA_ERROR_NOT_SUPPORTED, "that copy is not simulated");
  }
  if (std::min(copy->srcPitch, copy->dstPitch) < copy->WidthInBytes) {
    return Reject(CUDA_ERROR_INVALID_VALUE, "a pitch is less than the width");
  }
  // The manual lets a copy within a device refuse any pitch that
  // cuMemAllocPitch did not give.
  const auto owner = [](CUdeviceptr address) {
    return FindRegion(address, 1).value_or(Region()).owner;
  };
  if (owner(copy->srcDevice) == owner(copy->dstDevice)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  for (size_t row = 0; row < copy->Height; ++row) {
    RETURN_IF_FAILED(cuMemcpyAsync(copy->dstDevice + row * copy->dstPitch,
                                   copy->srcDevice + row * copy->srcPitch,
                                   copy->WidthInBytes, stream));
  }
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes,
                         CUstream stream) {
  RETURN_IF_FAILED(CheckStream(stream));
  if (!bytes) return CUDA_SUCCESS;
  RETURN_IF_FAILED(CheckRange(to, bytes, Where::current()));
  const auto fill = [=]() -> absl::Status {
    ASSIGN_OR_RETURN(std::byte* const target, End{to}.Locate(bytes));
    if (!SampledBlocks()) std::memset(target, value, bytes);
    return absl::OkStatus();
  };
  Issue(*Streams().Find(stream), fill, "fill");
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
  RETURN_IF_FAILED(CheckContext());
  if (flags > CU_STREAM_NON_BLOCKING) {
    return Reject(CUDA_ERROR_INVALID_VALUE, "unknown flags");
  }
  *stream = Streams().Add(std::make_shared<Stream>(*CurrentDevice()));
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamSynchronize(CUstream handle) {
  const auto stream = Streams().Find(ResolveLegacy(handle));
  if (!stream) return Reject(CUDA_ERROR_INVALID_HANDLE, "unknown stream");
  RETURN_IF_FAILED(CheckNotCaptured(*stream));
  return Wait(stream->End());
}

CUresult cuStreamDestroy(CUstream handle) {
  const auto stream = Streams().Find(handle);
  if (!stream) return Reject(CUDA_ERROR_INVALID_HANDLE, "unknown stream");
  Stream::Reach(stream->End(), /*may_block=*/false);
  Streams().Remove(handle);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  RETURN_IF_FAILED(CheckContext());
  if (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) {
    return Reject(CUDA_ERROR_INVALID_VALUE, "unknown flags");
  }
  auto event = std::make_shared<Event>();
  event->device = CurrentDevice();
  event->is_timed = !(flags & CU_EVENT_DISABLE_TIMING);
  *handle = Table<Event>().Add(std::move(event));
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  stream_handle = ResolveLegacy(stream_handle);
  RETURN_IF_FAILED(CheckStream(stream_handle));
  const auto stream = Streams().Find(stream_handle);
  RETURN_IF_FAILED(CheckNotCaptured(*stream));
  const auto event = Table<Event>().Find(handle);
  if (!event || event->device != CurrentDevice()) {
    return Reject(CUDA_ERROR_INVALID_HANDLE, "not an event of this context");
  }
  std::lock_guard lock(event->mutex);
  if (event->is_timed) {
    event->microseconds = std::make_shared<int64_t>();
    stream->Enqueue([time = event->microseconds, device = event->device] {
      *time = device->microseconds;
      return absl::OkStatus();
    });
  }
  event->point = stream->End();
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned) {
  RETURN_IF_FAILED(CheckStream(stream));
  RETURN_IF_FAILED(CheckNotCaptured(*Streams().Find(stream)));
  Note(CurrentDevice()->ordinal, "wait",
       {{"stream", Streams().Find(stream)->id()}});
  const auto event = Table<Event>().Find(handle);
  if (!event) return Reject(CUDA_ERROR_INVALID_HANDLE, "unknown event");
  std::lock_guard lock(event->mutex);
  if (event->point.stream) Streams().Find(stream)->Enqueue(event->point);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) { return Wait(event, false); }

CUresult cuEventSynchronize(CUevent event) { return Wait(event, true); }

// Drivers before 12.8 lack the version that the header asks for.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  int64_t microseconds = 0;
  for (const auto& [handle, sign] : {std::pair(start, -1), {end, 1}}) {
    const auto event = Table<Event>().Find(handle);
    if (!event || !event->microseconds) {
      return Reject(CUDA_ERROR_INVALID_HANDLE, "no time was recorded");
    }
    if (!Stream::HasReached(event->point)) return CUDA_ERROR_NOT_READY;
    microseconds += sign * *event->microseconds;
  }
  *milliseconds = static_cast<float>(microseconds) / 1000;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  if (Table<Event>().Remove(event)) return CUDA_SUCCESS;
  return Reject(CUDA_ERROR_INVALID_HANDLE, "unknown event");
}

CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image,
                            unsigned option_count, CUjit_option* options,
                            void** values) {
  RETURN_IF_FAILED(CheckContext());
  RETURN_IF_FAILED(CheckSafeCall());
  Note(CurrentDevice()->ordinal, "load",
       {{"ptx", static_cast<const char*>(image)}});
  auto module =
      Module::Load(static_cast<const char*>(image), CurrentDevice()->ordinal);
  if (module.ok()) {
    *handle = Table<LoadedModule>().Add({*std::move(module)});
    return CUDA_SUCCESS;
  }
  if (absl::IsResourceExhausted(module.status())) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  const auto option = [&](CUjit_option name) {
    const auto* found = std::find(options, options + option_count, name);
    return found == options + option_count ? nullptr : values[found - options];
  };
  const std::string message(module.status().message());
  std::snprintf(
      static_cast<char*>(option(CU_JIT_ERROR_LOG_BUFFER)),
      reinterpret_cast<size_t>(option(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)),
      "%s", message.c_str());
  return Reject(CUDA_ERROR_INVALID_PTX, message);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle,
                             const char* name) {
  RETURN_IF_FAILED(CheckContext());
  const auto loaded = Table<LoadedModule>().Find(handle);
  if (!loaded) return Reject(CUDA_ERROR_INVALID_HANDLE, "unknown module");
  const auto found = loaded->module->kernels().find(name);
  if (found == loaded->module->kernels().end()) return CUDA_ERROR_NOT_FOUND;
  *function = Table<KernelFunction>().Add({loaded->module, &found->second});
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute,
                            int value) {
  RETURN_IF_FAILED(CheckContext());
  const auto function = Table<KernelFunction>().Find(handle);
  if (!function ||
      attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
      value < 0 || value > kMaxSharedBytes) {
    return Reject(CUDA_ERROR_INVALID_VALUE, "a bad function or attribute");
  }
  function->most_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle) {
  RETURN_IF_FAILED(CheckContext());
  if (Table<LoadedModule>().Remove(handle)) return CUDA_SUCCESS;
  return Reject(CUDA_ERROR_INVALID_HANDLE, "unknown module");
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y,
                        unsigned grid_z, unsigned block_x, unsigned block_y,
                        unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  stream = ResolveLegacy(stream);
  RETURN_IF_FAILED(CheckStream(stream));
  if (IsSpoiled(*Streams().Find(stream))) {
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  }
  const auto function = Table<KernelFunction>().Find(handle);
  const auto module = function ? function->module.lock() : nullptr;
  if (!module || module->device() != CurrentDevice()->ordinal) {
    return Reject(CUDA_ERROR_INVALID_HANDLE, "not a function of this context");
  }
  if (extra) return Reject(CUDA_ERROR_NOT_SUPPORTED, "`extra` is given");
  const Kernel& kernel = *function->kernel;
  const Dim3 grid = {grid_x, grid_y, grid_z};
  const Dim3 block = {block_x, block_y, block_z};
  std::string objection = LaunchObjection(kernel, grid, block);
  if (!parameters && kernel.parameter_bytes) objection = "no parameters";
  if (shared_bytes > function->most_shared_bytes) {
    objection = "more shared memory than it has asked for";
  }
  if (!objection.empty()) {
    return Reject(CUDA_ERROR_INVALID_VALUE,
                  absl::StrCat("kernel ", kernel.name, " has ", objection));
  }
  std::vector<std::byte> packed(kernel.parameter_bytes);
  for (const Kernel::Parameter& parameter : kernel.parameters) {
    std::memcpy(&packed[parameter.offset], *parameters++, parameter.bytes);
  }
  auto run = [=, &kernel, packed = std::move(packed)]() mutable {
    devices[module->device()].microseconds += block_x == 128 ? 8 : 10;
    return Execute(kernel, module->device(), grid, block, shared_bytes, packed);
  };
  Issue(*Streams().Find(stream), std::move(run), "launch",
        {{"kernel", kernel.name},
         {"threads", int64_t{block_x}},
         {"stream", Streams().Find(stream)->id()}});
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace tarry::simgpu
