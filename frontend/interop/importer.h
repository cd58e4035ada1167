// Writes that take the caller's memory instead of a copy of it.

#ifndef TARRY_FRONTEND_INTEROP_IMPORTER_H_
#define TARRY_FRONTEND_INTEROP_IMPORTER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/execute/executor.h"
#include "frontend/record/view.h"

namespace tarry::frontend {

// It needs of the executor what a `Lender` does.
class Importer {
 public:
  explicit Importer(Executor& executor) : executor_(executor) {}

  // As `tarry_adopt` and `tarry_write_pinned`, for a valid view that is not
  // empty. They return whether they have taken the memory.
  absl::StatusOr<bool> Adopt(Session& session, const View& view,
                             const runtime::Buffer& memory);
  absl::StatusOr<bool> WritePinned(Session& session, const View& view,
                                   runtime::Buffer memory);

  // An upload waits for an execution to take it, but the program may overwrite
  // a pinned batch as soon as it has waited for the device. So one of these
  // must follow each such wait, to end tarry's use of the earlier batches.
  absl::Status NoteWait(Session& session, int64_t position = INT64_MAX) {
    return ReleaseBatches(session, position, /*started_tape=*/-1);
  }
  absl::Status NoteRead(Session& session, const Storage& storage) {
    return ReleaseBatches(session, INT64_MAX,
                          storage.content ? storage.content->tape : -1);
  }

 private:
  struct Batch {
    std::weak_ptr<Value> value;
    std::weak_ptr<std::byte> memory;  // Expires when the transfer has ended.
    int64_t position = 0;
    int64_t tape = 0;
  };

  runtime::Client& client() const { return *executor_.devices().client; }

  // Gives `view` the array that `make` returns, and returns its value; or null
  // if the device is full. `host` is null unless the host can read the data.
  absl::StatusOr<ValuePtr> Import(
      Session& session, const View& view, const std::byte* host,
      absl::FunctionRef<
          absl::StatusOr<std::shared_ptr<runtime::Array>>(const Type&)>
          make);
  // For those up to `position`. The executions up to `started_tape` are known
  // to have taken their arguments.
  absl::Status ReleaseBatches(Session& session, int64_t position,
                              int64_t started_tape);

  Executor& executor_;
  std::vector<Batch> batches_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_INTEROP_IMPORTER_H_
