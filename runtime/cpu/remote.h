// A collective between processes, which a failure of the mesh cuts short.

#ifndef TARRY_RUNTIME_CPU_REMOTE_H_
#define TARRY_RUNTIME_CPU_REMOTE_H_

#include <cstddef>
#include <memory>
#include <utility>

#include "absl/base/call_once.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/allocator.h"
#include "runtime/event.h"
#include "runtime/mesh.h"

namespace tarry::runtime::cpu {

// It has memory of its own, since one that is given up cannot be called back.
// The devices of a process share it, and the first of them to ask does the
// work.
class Transfer {
 public:
  Transfer(Mesh& mesh, absl::StatusOr<Buffer> staging);
  ~Transfer();

  // Null if the transfer has failed before it began.
  std::byte* staging() const { return staging_.get(); }

  void Start(absl::FunctionRef<std::shared_ptr<Event>()> start);
  absl::Status Await();

 private:
  absl::Status Follow();

  Mesh& mesh_;
  Buffer staging_;
  absl::once_flag started_, awaited_;
  std::shared_ptr<Event> event_;  // Until it has ended well.
  absl::Status status_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_REMOTE_H_
