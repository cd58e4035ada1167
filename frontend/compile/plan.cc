#include "frontend/compile/plan.h"

#include "runtime/execute/invocation.h"

namespace tarry::frontend {

int64_t Plan::peak_bytes() const { return executable->peak_bytes; }

int64_t Plan::workspace_bytes() const { return executable->workspace_bytes; }

int Plan::DonorOf(int result) const {
  return executable->ProgramOf(0).donors(result);
}

void Plan::NoteAwaited() const { executable->was_read = true; }

bool Plan::is_squeezed() const {
  constexpr double kTolerance = 1.001;
  const bool is_slower =
      forecast.unlimited_seconds > 0 &&
      forecast.seconds > kTolerance * forecast.unlimited_seconds;
  return budget > 0 &&
         (is_slower || forecast.recompute_seconds > 0 || peak_bytes() > budget);
}

}  // namespace tarry::frontend
