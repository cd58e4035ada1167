// One way to run a graph: an executable, and what it asks of the memory.

#ifndef TARRY_FRONTEND_COMPILE_PLAN_H_
#define TARRY_FRONTEND_COMPILE_PLAN_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "codegen/program/forecast.h"
#include "frontend/compile/placements.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

struct Plan {
  // On the first device: the parameters, the new results and the arena.
  int64_t peak_bytes() const;
  // What the libraries need besides. It is 0 until the plan has been tried.
  int64_t workspace_bytes() const;
  // The argument whose memory a result takes, or -1.
  int DonorOf(int result) const;
  // Whether a greater budget would give a faster plan.
  bool is_squeezed() const;
  // Says that the program has waited for its latest execution, as after a read.
  // The next may then run on the caller's thread.
  void NoteAwaited() const;

  std::shared_ptr<runtime::LoadedExecutable> executable;
  // Not 0. Processes whose plans for a graph have one id have the same plan.
  uint64_t id = 0;
  bool optimized = false;
  int64_t budget = 0;  // As in `proto::Options`.
  // As in `Room`, when it was compiled.
  int64_t limit_bytes = 0, other_bytes = 0;
  // The most that this process could offer when the plan was last compiled or
  // confirmed. In a mesh it may be more than `budget`.
  int64_t offered_budget = 0;
  Forecast forecast;
  int64_t steps = 0;  // In all its programs: a measure of its own size.

  // The arguments as they arrived, and as they are once the runtime has split
  // those that the compiler asks it to.
  Placements::Shardings arrived, settled;
  std::vector<bool> splittable;  // By argument; empty if none may be split.
};

using PlanPtr = std::shared_ptr<Plan>;

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_PLAN_H_
