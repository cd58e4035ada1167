// What the stand-in libraries' entry points share.

#ifndef TARRY_TESTS_SIMGPU_API_H_
#define TARRY_TESTS_SIMGPU_API_H_

#include <cstdint>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <source_location>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "cuda.h"
#include "tests/simgpu/device.h"

namespace tarry::simgpu {

// Says why a call fails, and returns its error code.
template <typename Code>
Code Reject(Code code, std::string_view cause,
            std::source_location where = std::source_location::current()) {
  std::string_view function = where.function_name();
  function = function.substr(0, function.rfind('('));
  function.remove_prefix(function.find_last_of(" :") + 1);
  absl::FPrintF(stderr, "simulated GPU: %s: %s\n", function, cause);
  return code;
}

// Names the call whose queued work had this outcome.
inline absl::Status InCall(std::string_view call, const absl::Status& status) {
  return {status.code(), absl::StrFormat("%s: %s", call, status.message())};
}

// Objects behind opaque handles. A handle is never used twice, so that a stale
// one is always refused.
template <typename Handle, typename T>
class Handles {
 public:
  Handle Add(std::shared_ptr<T> object) {
    std::lock_guard lock(mutex_);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto handle = reinterpret_cast<Handle>(next_ += 16);
    objects_[handle] = std::move(object);
    return handle;
  }
  Handle Add(T object) { return Add(std::make_shared<T>(std::move(object))); }

  std::shared_ptr<T> Find(Handle handle) {
    std::lock_guard lock(mutex_);
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second;
  }

  std::vector<std::shared_ptr<T>> All() {
    std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<T>> all;
    all.reserve(objects_.size());
    for (const auto& entry : objects_) all.push_back(entry.second);
    return all;
  }

  bool Remove(Handle handle) {
    std::lock_guard lock(mutex_);
    return objects_.erase(handle);
  }

 private:
  std::mutex mutex_;
  std::map<Handle, std::shared_ptr<T>> objects_;
  uintptr_t next_ = 0x1000;
};

// A library's table of Ts. It outlives every static destructor.
template <typename T>
auto& Table() {
  static auto& table = *new Handles<typename T::Handle, T>;
  return table;
}

Handles<CUstream, Stream>& Streams();

// The stream, if it is one of the current context's. The default stream is not
// simulated: work that lands there has left its own stream by mistake.
std::shared_ptr<Stream> FindCurrentStream(CUstream handle);

inline constexpr std::string_view kNotACurrentStream =
    "the stream does not belong to the current context";

inline bool IsAligned(const void* pointer, uint64_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_API_H_
