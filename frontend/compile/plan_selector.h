// Chooses the plan that a graph runs with, so that it fits the memory.
//
// A cached plan is used while it fits. Otherwise these are tried in turn, and
// nothing runs or moves until one of them fits:
//
//   1. the graph unfused, if it is not yet worth optimising;
//   2. the graph optimised for a budget, for which the compiler rematerialises
//      and splits its arguments;
//   3. the same, after splitting the arrays that are not its arguments.
//
// Running jobs hold memory that is about to be freed, such as the last step's
// gradients. Where that could change the choice, they must end first. So no
// choice depends on timing, and a program with memory to spare never waits.
// Only such a program has its graphs optimised in the background.

#ifndef TARRY_FRONTEND_COMPILE_PLAN_SELECTOR_H_
#define TARRY_FRONTEND_COMPILE_PLAN_SELECTOR_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/compile/budget.h"
#include "frontend/compile/executable_cache.h"
#include "frontend/compile/optimize_policy.h"
#include "frontend/compile/peers.h"
#include "frontend/compile/plan.h"
#include "frontend/compile/splittable_arrays.h"
#include "frontend/record/graph.h"
#include "frontend/session/session.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

// What a job remembers from one attempt to launch it to the next.
struct PlanState {
  PlanPtr plan;  // Null until one is chosen.
  std::optional<Fingerprint> counted_run;
  int retries = 0;  // After running out of memory.
};

// For one attempt to launch a graph.
class PlanSelector {
 public:
  // Counts the run, unless an earlier attempt has. `others` is null if the
  // graph may split no other array.
  PlanSelector(runtime::Client& client, ExecutableCache& cache,
               SplittableArrays* others, const Graph& graph,
               RunContext& context, PlanState& state);

  // Starts to optimise the graph in the background, if that is due. Returns
  // whether this run is optimised, even if it must wait for its plan.
  bool RunsOptimized();
  // Chooses a cached plan, if one can run with no more ado. `is_idle` says that
  // no job is running.
  bool SelectCached(bool is_idle);
  // Whether the graph fits however it is compiled.
  bool HasAmpleRoom() const;

  // Chooses a plan, and splits the arrays that it needs split. Unless there is
  // ample room, no job may be running. If nothing fits, the error is
  // ResourceExhausted.
  absl::Status Select(Session& session, Peers& peers);
  // Chooses the unfused plan, which depends on no measurement.
  absl::Status SelectUnfused(Session& session);

  // After the plan has run out of memory, and all later jobs have been skipped.
  // Returns whether another attempt, perhaps with a smaller plan, may succeed.
  bool PrepareRetry();

 private:
  Room Measure() const;
  // The fastest cached plan that fits, unless a much greater budget is to be
  // had than it was squeezed into.
  PlanPtr FindCached(const Room& room) const;
  absl::StatusOr<PlanPtr> Search(Session& session, Peers& peers);
  absl::Status SplitArguments(const Plan& plan, Peers& peers);
  absl::Status OutOfMemory(const Room& room, int64_t needed_bytes) const;

  runtime::Client& client_;
  ExecutableCache& cache_;
  SplittableArrays* const others_;
  const Graph& graph_;
  RunContext& context_;
  PlanState& state_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_PLAN_SELECTOR_H_
