// The open tape, and the sink that consumes it.

#ifndef TARRY_FRONTEND_EXECUTE_SINK_H_
#define TARRY_FRONTEND_EXECUTE_SINK_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "frontend/api/api.h"
#include "frontend/execute/cut_policy.h"
#include "frontend/record/tape.h"
#include "frontend/session/session.h"

namespace tarry::frontend {

// The `Executor` runs recorded work. During an export, a `CaptureSink` takes
// its place and keeps the work instead.
class Sink {
 public:
  virtual ~Sink() = default;

  // Whether the next two methods must be called. It is not virtual, since it is
  // read for every op.
  bool observes_calls() const { return observes_calls_; }

  // Whether to look up the user's source line, which is slow, for a call.
  virtual bool WantsSourceLine(const Function& function) = 0;

  // Called before the op is recorded. An error rejects the op.
  virtual absl::Status NoteCall(const Function&, const tarry_view* /*inputs*/,
                                const tarry_view* /*outputs*/,
                                std::string_view /*source_line*/) {
    return absl::OkStatus();
  }
  virtual absl::Status NoteResize(Storage&) { return absl::OkStatus(); }
  virtual absl::Status NoteUpload(Session& session, const tarry_view& target,
                                  const ValuePtr& value, const void* data,
                                  std::optional<int64_t> part_dim) = 0;

  // Offers the open tape. The sink may leave it uncut.
  virtual absl::Status Cut(Session& session, CutReason reason) = 0;
  // As `tarry_mark_update`.
  virtual absl::Status EndStep(Session& session, int64_t update) = 0;
  // As `tarry_read`, for a valid view that is not empty.
  virtual absl::Status Read(Session& session, const tarry_view& view,
                            void* data) = 0;
  // Drops the work that the sink has kept, if any.
  virtual void Abandon() {}

 protected:
  bool observes_calls_ = false;
};

struct Recorder {
  absl::Status Cut(Session& session, CutReason reason) const {
    return sink->Cut(session, reason);
  }

  Tape tape;
  CutPolicy cut_policy;
  Sink* sink = nullptr;  // May change whenever a session releases its lock.
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_SINK_H_
