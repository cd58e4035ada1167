#include "tests/simgpu/capture.h"

#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "tests/simgpu/api.h"
#include "tests/simgpu/settings.h"

namespace tarry::simgpu {
namespace {

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Work> work;
  bool is_spoiled = false;

  bool is_own() const { return thread == std::this_thread::get_id(); }
};

std::mutex mutex;

std::map<const Stream*, Capture>& Captures() {
  static absl::NoDestructor<std::map<const Stream*, Capture>> captures;
  return *captures;
}

CUresult Spoil(absl::FunctionRef<bool(const Stream*, const Capture&)> forbids,
               std::source_location where) {
  std::lock_guard lock(mutex);
  bool any = false;
  for (auto& [stream, capture] : Captures()) {
    if (forbids(stream, capture)) any = capture.is_spoiled = true;
  }
  return any ? Reject(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      "forbidden during a capture", where)
             : CUDA_SUCCESS;
}

}  // namespace

CUresult BeginCapture(const Stream& stream, CUstreamCaptureMode mode) {
  std::lock_guard lock(mutex);
  const auto [capture, is_new] = Captures().try_emplace(&stream, mode);
  if (!is_new) {
    return Reject(CUDA_ERROR_ILLEGAL_STATE, "the stream is captured already");
  }
  // As if another thread had waited for the device just then.
  static int64_t begun = 0;
  capture->second.is_spoiled =
      begun++ < IntegerSetting("SIM_GPU_SPOILED_CAPTURES", 0);
  Note(stream.device().ordinal, "capture");
  return CUDA_SUCCESS;
}

bool IsSpoiled(const Stream& stream) {
  std::lock_guard lock(mutex);
  const auto capture = Captures().find(&stream);
  return capture != Captures().end() && capture->second.is_spoiled;
}

CUresult EndCapture(const Stream& stream, std::vector<Work>& captured) {
  std::lock_guard lock(mutex);
  const auto entry = Captures().extract(&stream);
  if (!entry) return Reject(CUDA_ERROR_ILLEGAL_STATE, "there is no capture");
  Capture& capture = entry.mapped();
  if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED && !capture.is_own()) {
    return Reject(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                  "another thread began the capture");
  }
  if (capture.is_spoiled) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  captured = std::move(capture.work);
  return CUDA_SUCCESS;
}

void Issue(Stream& stream, Work work, std::string_view what,
           std::initializer_list<Fact> facts) {
  std::lock_guard lock(mutex);
  const auto capture = Captures().find(&stream);
  const bool is_captured = capture != Captures().end();
  Note(stream.device().ordinal,
       absl::StrCat(is_captured ? "captured " : "", what), facts);
  if (is_captured) {
    capture->second.work.push_back(std::move(work));
  } else {
    stream.Enqueue(std::move(work));
  }
}

CUresult CheckSafeCall(std::source_location where) {
  return Spoil(
      [](const Stream*, const Capture& capture) {
        return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
               (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                capture.is_own());
      },
      where);
}

CUresult CheckNotCaptured(const Stream& stream, std::source_location where) {
  return Spoil([&](const Stream* captured,
                   const Capture&) { return captured == &stream; },
               where);
}

CUresult CheckNoneCaptured(const Device& device, std::source_location where) {
  return Spoil([&](const Stream* captured,
                   const Capture&) { return &captured->device() == &device; },
               where);
}

}  // namespace tarry::simgpu
