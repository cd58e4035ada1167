// What PyTorch requires of an accelerator: a guard, hooks and pinned memory.

#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "frontend/api/api.h"
#include "frontend/torch/device/generator.h"
#include "frontend/torch/device/storage.h"
#include "frontend/torch/interpreter/python.h"

namespace tarry::pytorch {
namespace {

using Clock = std::chrono::steady_clock;

struct Event {
  int64_t position = 0;
  std::optional<Clock::time_point> time;  // If it is timed.
};

bool HasEnded(int64_t position) {
  int32_t ended = 0;
  Check(tarry_query(position, &ended));
  return ended != 0;
}

// One device with one stream, which orders all work. An event is a position in
// that work, and one that is timed waits for the work before it.
class Guard final : public c10::impl::NoOpDeviceGuardImpl<kDeviceType> {
 public:
  c10::Device exchangeDevice(c10::Device) const override { return TheDevice(); }
  c10::Device getDevice() const override { return TheDevice(); }

  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, TheDevice());
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return getStream(device);
  }
  c10::Stream getNewStream(c10::Device device, int) const override {
    return getStream(device);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    return stream;
  }

  void record(void** event, const c10::Stream&, c10::DeviceIndex,
              c10::EventFlag flag) const override {
    Event recorded = {tarry_position()};
    if (flag == c10::EventFlag::BACKEND_DEFAULT) {
      Check(tarry_sync(1));
      recorded.time = Clock::now();
    }
    destroyEvent(std::exchange(*event, new Event(recorded)), 0);
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    const auto time_of = [](const void* handle) {
      const auto* event = static_cast<const Event*>(handle);
      TORCH_CHECK(event && event->time,
                  "Both events must be recorded, with timing");
      return *event->time;
    };
    return std::chrono::duration<double, std::milli>(time_of(end) -
                                                     time_of(start))
        .count();
  }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void* event) const override {
    return event == nullptr || HasEnded(static_cast<Event*>(event)->position);
  }
  bool queryStream(const c10::Stream&) const override {
    return HasEnded(tarry_position());
  }

  void synchronizeEvent(void*) const override { Check(tarry_sync(1)); }
  void synchronizeStream(const c10::Stream&) const override {
    Check(tarry_sync(1));
  }
  void synchronizeDevice(c10::DeviceIndex) const override {
    Check(tarry_sync(1));
  }
};

// PyTorch asks its one accelerator for pinned memory, also on behalf of tensors
// that are bound for "cuda". Only CUDA's own allocator will do for those: it
// locks the pages, and holds a block back until the copies from it have ended.
bool PinsWithCuda() {
  static const bool has_cuda = at::hasCUDA();
  return has_cuda;
}

// Used where there is no CUDA. An upload copies its source at once, so "pinned"
// memory is ordinary memory. The blocks are tracked only for `is_pinned`.
class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator& Get() {
    static auto& allocator = *new PinnedAllocator;
    return allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    const std::scoped_lock lock(mutex_);
    if (data) blocks_[data] = static_cast<char*>(data) + bytes;
    return {data, data, Free, c10::Device(c10::kCPU)};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool Holds(const void* data) {
    const std::scoped_lock lock(mutex_);
    const auto block = blocks_.lower_bound(data);
    return block != blocks_.end() && data < block->second;
  }

 private:
  // A DataLoader forks its workers while another one's thread pins batches.
  PinnedAllocator() {
    const auto unlock = [] { Get().mutex_.unlock(); };
    pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  static void Free(void* data) {
    const std::scoped_lock lock(Get().mutex_);
    Get().blocks_.erase(data);
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  // Maps each block's start to its end, in descending order of address.
  std::map<const void*, const void*, std::greater<>> blocks_;
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  at::Device getDeviceFromPtr(void*) const override { return TheDevice(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return DefaultGenerator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex) const override {
    return NewGenerator();
  }

  bool isPinnedPtr(const void* data) const override {
    if (!PinsWithCuda()) return PinnedAllocator::Get().Holds(data);
    return at::globalContext().isPinnedPtr(data, c10::kCUDA);
  }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    if (!PinsWithCuda()) return &PinnedAllocator::Get();
    return at::globalContext().getPinnedMemoryAllocator(c10::kCUDA);
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage,
                              size_t bytes) const override {
    ResizeStorage(storage, bytes);
  }
};

[[maybe_unused]] const bool kRegistered = [] {
  c10::impl::registerDeviceGuard(kDeviceType, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  return true;
}();

}  // namespace
}  // namespace tarry::pytorch
