// The process's one engine, as the functions of the C API reach it.

#ifndef TARRY_FRONTEND_LIBRARY_PROCESS_H_
#define TARRY_FRONTEND_LIBRARY_PROCESS_H_

#include <memory>
#include <span>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "frontend/api/api.h"
#include "frontend/api/status.h"
#include "frontend/distributed/membership.h"
#include "frontend/execute/engine.h"
#include "frontend/export/capture_sink.h"
#include "frontend/export/plan_sink.h"
#include "frontend/interop/importer.h"
#include "frontend/interop/lender.h"
#include "frontend/interop/placer.h"
#include "frontend/session/session.h"

namespace tarry::frontend {

struct Process {
  // Why the devices' memory cannot be shared with other code now, or null.
  const char* Refusal() {
    if (executor.recorder().sink != &executor) {
      return "an export or a plan records work instead of running it";
    }
    return membership.mesh() != nullptr && membership.rank() == nullptr
               ? "it may be split over the processes of a mesh"
               : nullptr;
  }

  // Must follow each call that has read or written `views`.
  absl::Status NoteUse(Session& session, std::span<const tarry_view> views) {
    return lender.has_homes() && Refusal() == nullptr
               ? lender.NoteUse(session, views)
               : absl::OkStatus();
  }

  Membership membership;
  Engine engine{membership};
  Executor& executor = engine.executor();
  CaptureSink capture{engine};
  PlanSink plan{engine};
  Lender lender{executor};
  Importer importer{executor};
  Placer placer{executor};
  // Ends when the devices have reached every `tarry_timestamp`. May be null.
  std::shared_ptr<runtime::Event> timestamps_reached;
};

// It is never destroyed, so that late calls find it.
inline Process& ThisProcess() {
  static absl::NoDestructor<Process> process;
  return *process;
}

template <typename Body>
tarry_status* WithProcess(Body body) {
  Session session;
  const absl::Status status = session.status();
  return Export(status.ok() ? body(ThisProcess(), session) : status);
}

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_LIBRARY_PROCESS_H_
