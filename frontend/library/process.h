// The process's one engine, as the functions of the C API reach it.

#ifndef TARRY_FRONTEND_LIBRARY_PROCESS_H_
#define TARRY_FRONTEND_LIBRARY_PROCESS_H_

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "frontend/api/api.h"
#include "frontend/api/status.h"
#include "frontend/distributed/membership.h"
#include "frontend/execute/engine.h"
#include "frontend/export/capture_sink.h"
#include "frontend/session/session.h"

namespace tarry::frontend {

struct Process {
  Membership membership;
  Engine engine{membership};
  Executor& executor = engine.executor();
  CaptureSink capture{engine};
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
