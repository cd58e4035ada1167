// Compiles a graph into a plan, on the caller's thread or in the background.

#ifndef TARRY_FRONTEND_COMPILE_PLAN_COMPILER_H_
#define TARRY_FRONTEND_COMPILE_PLAN_COMPILER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/compile/placements.h"
#include "frontend/compile/plan.h"
#include "frontend/compile/settings.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/record/graph.h"
#include "frontend/session/session.h"
#include "runtime/client/client.h"
#include "runtime/device/event.h"
#include "runtime/device/threads.h"

namespace tarry {
class Compiler;
struct Compilation;
}  // namespace tarry

namespace tarry::frontend {

// How to compile a graph. It refers to no tape, so it may outlive the graph.
struct PlanRequest {
  Plan plan;  // With the fields that are known beforehand.
  proto::Target target;
  proto::Options options;
  Placements placements;
  std::vector<Graph::Offset> constant_offsets;
  std::vector<bool> invariant;  // As from `InvariantPolicy::Guess`.
  CutSite site;
  CompilationRecord record;  // With its reasons.
};

class PlanCompiler {
 public:
  // A compilation in the background. Dropping it before it has begun cancels
  // it.
  struct Task;

  PlanCompiler(const Settings& settings, Journal& journal);
  // Waits for the tasks that are not cancelled.
  ~PlanCompiler();

  absl::StatusOr<PlanPtr> Compile(Session& session, runtime::Client& client,
                                  const Graph& graph, PlanRequest request);

  // Whether few enough tasks are waiting for another to start.
  bool has_room() const { return unfinished_tasks_ < kMostTasks; }
  // Translates `graph` to MLIR, and leaves the rest to the background thread.
  std::shared_ptr<Task> Start(const Graph& graph, PlanRequest request);
  static bool HasEnded(const Task& task);
  // The plan of a task that has ended. `graph` has the key of the task's graph.
  absl::StatusOr<PlanPtr> Finish(runtime::Client& client, const Graph& graph,
                                 Task& task);
  // Ends when all tasks so far have ended or been skipped.
  std::shared_ptr<runtime::Event> AfterTasks();

  // A graph counts from when its compilation is asked for.
  int64_t graphs_compiled() const { return graphs_compiled_; }
  int64_t kernels_compiled() const;

 private:
  // Each task that waits holds a module.
  static constexpr int kMostTasks = 32;

  Compiler& compiler();
  absl::StatusOr<Compilation> Lower(const Graph& graph,
                                    const PlanRequest& request);
  // Also completes the request's record, except for its time.
  static absl::StatusOr<PlanPtr> Load(runtime::Client& client,
                                      const Graph& graph, PlanRequest& request,
                                      Compilation compilation);

  const Settings settings_;
  Journal& journal_;
  std::unique_ptr<Compiler> compiler_;
  int64_t graphs_compiled_ = 0;
  std::atomic<int> unfinished_tasks_ = 0;
  runtime::WorkQueue queue_{"tarry compiler"};  // Last, so that it ends first.
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_PLAN_COMPILER_H_
