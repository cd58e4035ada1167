// What PyTorch requires of an accelerator: a guard, and hooks.

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "frontend/api/api.h"
#include "frontend/api/device_api.h"
#include "frontend/torch/device/captured_graph.h"
#include "frontend/torch/device/generator.h"
#include "frontend/torch/device/pinned_memory.h"
#include "frontend/torch/device/storage.h"
#include "frontend/torch/interpreter/python.h"

namespace tarry::pytorch {
namespace {

struct Event {
  int64_t position = 0;
  std::shared_ptr<tarry_timestamp> time;  // If it is timed.
};

bool HasEnded(int64_t position) {
  int32_t ended = 0;
  Check(tarry_query(position, &ended));
  return ended != 0;
}

// Waits until the devices have reached `event`, which is timed.
int64_t NanosecondsOf(const Event& event) {
  int64_t nanoseconds = 0;
  Check(tarry_timestamp_read(event.time.get(), &nanoseconds));
  return nanoseconds;
}

// One device with one stream, which orders all work. An event is a position in
// that work, and one that is timed launches the work before it.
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
      tarry_timestamp* time = nullptr;
      Check(tarry_timestamp_create(&time));
      recorded.time.reset(time, tarry_timestamp_release);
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
      return NanosecondsOf(*event);
    };
    return static_cast<double>(time_of(end) - time_of(start)) / 1e6;
  }
  void block(void*, const c10::Stream&) const override {}
  // `elapsed_time` refuses an event that has not ended. Asking a timed one
  // waits for it, so that a program need not synchronize first.
  bool queryEvent(void* handle) const override {
    const auto* event = static_cast<const Event*>(handle);
    if (event == nullptr) return true;
    if (event->time) NanosecondsOf(*event);
    return HasEnded(event->position);
  }
  bool queryStream(const c10::Stream&) const override {
    return HasEnded(tarry_position());
  }
  // Newer releases of PyTorch have this as a virtual function.
  bool isStreamCapturing(const c10::Stream&) const {  // NOLINT
    return CapturedGraph::Current() != nullptr;
  }

  void synchronizeEvent(void*) const override { Check(tarry_sync(1)); }
  void synchronizeStream(const c10::Stream&) const override {
    Check(tarry_sync(1));
  }
  void synchronizeDevice(c10::DeviceIndex) const override {
    Check(tarry_note_timing());
    Check(tarry_sync(1));
  }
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

  bool isPinnedPtr(const void* data) const override { return IsPinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    return PinnedAllocator();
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
