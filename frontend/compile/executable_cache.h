// The plans of recent graphs. plan_selector.h chooses among them.

#ifndef TARRY_FRONTEND_COMPILE_EXECUTABLE_CACHE_H_
#define TARRY_FRONTEND_COMPILE_EXECUTABLE_CACHE_H_

#include <cstdint>
#include <list>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "frontend/compile/budget.h"
#include "frontend/compile/invariant_policy.h"
#include "frontend/compile/optimize_policy.h"
#include "frontend/compile/placements.h"
#include "frontend/compile/plan.h"
#include "frontend/compile/plan_compiler.h"
#include "frontend/compile/settings.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/diagnostics/recompile_causes.h"
#include "frontend/record/graph.h"
#include "frontend/record/types.h"
#include "frontend/session/session.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

class ExecutableCache {
 public:
  // The devices that it compiles for. `kOneDevice` takes all of a host's for a
  // graph that needs them: see `Placements::Alone`.
  enum class Scope : uint8_t { kAllDevices, kOneDevice };

  ExecutableCache(const Settings& settings, Journal& journal, Scope scope);

  // Counts a run of `graph`, which decides whether it is optimised.
  void NoteRun(const proto::Target& target, const Graph& graph,
               const RunContext& context);
  bool may_optimize() const {
    return settings_.optimize != proto::Options::NEVER;
  }
  // Whether it runs with an optimised plan, even if it must wait for one.
  bool IsOptimized(const Graph& graph);
  // As in `OptimizePolicy`.
  int64_t SizesSeen(const Graph& graph) { return policy_.SizesSeen(graph); }
  // `because` is a literal, as in `OptimizePolicy::History`.
  void Optimize(const Graph& graph, std::string_view because);
  // Optimises a graph whose unfused plan does not fit, if that is allowed.
  void NoteUnfusedOverflow(const Graph& graph);

  // If `plan` is for one of several devices, and short of memory, drops it and
  // returns true. The graph is then planned for all of them.
  bool SpreadIfSqueezed(const Graph& graph, const Plan& plan);

  // The plan with the greatest budget that `fits`, or null. Unless `is_strict`,
  // it may also be the plan that split the arguments as they now are.
  PlanPtr Find(const proto::Target& target, const Graph& graph, bool is_strict,
               absl::FunctionRef<bool(const Plan&)> fits);
  // The plan for exactly the budget of `room`, compiled if need be.
  absl::StatusOr<PlanPtr> Get(Session& session, runtime::Client& client,
                              const Graph& graph, const CutSite& site,
                              const Room& room);
  // What `Get` last returned for `graph`, even if it did not fit; or null.
  const Plan* LatestPlanOf(const Graph& graph) const;

  // Whether `graph` is due to be optimised in the background, and that can
  // begin now.
  bool CanStartOptimizing(const Graph& graph);
  // Begins that, for the budget of `room`.
  void StartOptimizing(const proto::Target& target, const Graph& graph,
                       const CutSite& site, const Room& room);
  // If that has ended, takes its plan, and `graph` is optimised from now on.
  void FinishOptimizing(runtime::Client& client, const Graph& graph);
  // Cancels it for all graphs. The event ends when the compiler is idle.
  std::shared_ptr<runtime::Event> StopOptimizing();

  Overhead OverheadOf(const Graph& graph);
  // Sets `Overhead::withheld_bytes`, for about as many runs as there have been.
  void Withhold(const Graph& graph, int64_t bytes);

  Placements PlacementsOf(const Graph& graph,
                          const proto::Target& target) const;
  // The array that is passed for `argument`.
  const runtime::Array& ArrayOf(const Value& argument) const {
    const auto& copy = argument.mesh.local_copy;
    return scope_ == Scope::kOneDevice && copy ? *copy : *argument.array;
  }

  int64_t DeviceCountOn(const proto::Target& target) const {
    return scope_ == Scope::kAllDevices ? MeshOf(target).size() : 1;
  }
  // The largest value that is worth storing, over all devices.
  int64_t StorableBytesOn(const proto::Target& target) const;
  bool always_splits() const {
    return settings_.sharding == proto::Options::ALWAYS;
  }

  int64_t graphs_compiled() const { return compiler_.graphs_compiled(); }
  int64_t kernels_compiled() const { return compiler_.kernels_compiled(); }

 private:
  struct Entry {
    Fingerprint key;
    std::vector<PlanPtr> plans;  // The latest that `Get` returned is last.
    OptimizePolicy::History history;
    InvariantPolicy invariants;
    std::shared_ptr<PlanCompiler::Task> task;  // It optimises the graph.
    // Its optimised plans are correct, but run only until a better one is
    // ready.
    bool is_stale = false;
    Cause cause;  // Of the next compilation, if it is known already.
    bool prefers_one_device = false;  // See placements.h.
    Overhead overhead;
    int64_t withheld_until = 0;  // A number of runs.
  };

  Entry& Touch(const Fingerprint& key);
  void EvictOldest();
  void Add(Entry& entry, PlanPtr plan);
  void DropOptimized(Entry& entry);
  void DropIf(Entry& entry, absl::FunctionRef<bool(const Plan&)> test);
  // A plan that has yet to be compiled.
  Plan Specify(const proto::Target& target, const Graph& graph,
               const Entry& entry, const Room& room, bool optimized) const;
  static Cause CauseOf(const Entry& entry, const Plan& wanted);
  PlanRequest RequestFor(const proto::Target& target, const Graph& graph,
                         Entry& entry, const CutSite& site, Plan plan);

  const Settings settings_;
  const Scope scope_;
  OptimizePolicy policy_;
  // Before the entries, so that their tasks are cancelled before it ends.
  PlanCompiler compiler_;
  std::list<Entry> entries_;  // The latest first.
  absl::flat_hash_map<Fingerprint, std::list<Entry>::iterator> index_;
  RecompileCauses recompile_causes_;
  int64_t steps_held_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_EXECUTABLE_CACHE_H_
