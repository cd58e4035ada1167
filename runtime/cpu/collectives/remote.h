// A collective between processes, which a failure of the mesh cuts short.

#ifndef TARRY_RUNTIME_CPU_COLLECTIVES_REMOTE_H_
#define TARRY_RUNTIME_CPU_COLLECTIVES_REMOTE_H_

#include <algorithm>
#include <cstddef>
#include <memory>

#include "absl/base/call_once.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/device/allocator.h"
#include "runtime/device/event.h"
#include "runtime/distributed/mesh.h"

namespace tarry::runtime::cpu {

// A transfer owns its staging memory, because an abandoned network operation
// cannot be cancelled. A process's devices share it; the first caller runs it.
class Transfer {
 public:
  Transfer(Mesh& mesh, absl::StatusOr<Buffer> staging, int64_t slot_bytes);
  ~Transfer();

  // False if the transfer failed before it could start.
  bool has_staging() const { return staging_ != nullptr; }
  // The staging memory is a row of equal slots.
  int64_t slot_bytes() const { return slot_bytes_; }
  std::byte* slot(int64_t index) const {
    return staging_.get() + index * slot_bytes_;
  }
  // Zeroes what follows `used` bytes in a slot, so that no old data is sent.
  void Pad(int64_t index, int64_t used) const {
    std::fill(slot(index) + used, slot(index + 1), std::byte{0});
  }

  void Start(absl::FunctionRef<std::shared_ptr<Event>()> start);
  absl::Status Await();

 private:
  absl::Status Follow();

  Mesh& mesh_;
  const int64_t slot_bytes_;
  Buffer staging_;
  absl::once_flag started_, awaited_;
  std::shared_ptr<Event> event_;  // Null once the transfer has succeeded.
  absl::Status status_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_COLLECTIVES_REMOTE_H_
