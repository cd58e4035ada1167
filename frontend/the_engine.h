// The process's one engine, as the functions of the C API reach it.

#ifndef TARRY_FRONTEND_THE_ENGINE_H_
#define TARRY_FRONTEND_THE_ENGINE_H_

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "frontend/api.h"
#include "frontend/engine.h"
#include "frontend/session.h"
#include "frontend/status.h"

namespace tarry::frontend {

// It is never destroyed, so that late calls find it.
inline Engine& TheEngine() {
  static absl::NoDestructor<Engine> engine;
  return *engine;
}

template <typename Body>
tarry_status* WithEngine(Body body) {
  Session session;
  const absl::Status status = session.status();
  return Export(status.ok() ? body(TheEngine(), session) : status);
}

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_THE_ENGINE_H_
