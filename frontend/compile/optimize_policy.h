// Decides when a graph is worth optimising. Until then it runs unfused.
//
// A loop's first turns wait for the compiler, so that the loop is at full speed
// once it has warmed up. Later turns never wait: the graph goes on running
// unfused while it is optimised in the background.

#ifndef TARRY_FRONTEND_COMPILE_OPTIMIZE_POLICY_H_
#define TARRY_FRONTEND_COMPILE_OPTIMIZE_POLICY_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "frontend/compile/settings.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/record/graph.h"
#include "support/lru_cache.h"

namespace tarry::frontend {

// The circumstances in which a graph is to run.
struct RunContext {
  CutSite site;
  int64_t step = 0;  // The number of training steps before it.
  bool short_of_memory = false;
  // Other processes must get the same bits, whatever their caches have seen.
  bool must_match_peers = false;
  // It runs only until a larger graph can give its result, so its repeats do
  // not count.
  bool is_stopgap = false;
  // It is one of a mesh's processes, which must all optimise at the same run.
  bool is_in_mesh = false;
  // Another graph runs in its place until it is optimised.
  bool has_stand_in = false;
  // If not empty, it is optimised at once. A literal that follows "because".
  std::string_view optimize_because;
};

// It reads no clock, so processes that run the same graphs decide alike.
class OptimizePolicy {
 public:
  // A graph with a value of this size is optimised on its first run.
  static constexpr int64_t kLargeValueBytes = int64_t{256} << 20;

  // The runs of one graph so far, and how the next is to be compiled.
  struct History {
    bool optimized() const {
      return !optimized_because.empty() && !in_background;
    }
    void OptimizeAtOnce(std::string_view because) {
      optimized_because = because;
      in_background = false;
    }

    std::string_view optimized_because;
    // It is due to be optimised, but runs unfused until its plan is ready.
    bool in_background = false;
    // The offsets that have been the same in every run. Optimised code has them
    // as constants, which lets slices fold and vectors align.
    std::vector<Graph::Offset> constant_offsets;
    bool has_run_unfused = false;
    // Optimised, it ran out of memory, so it stays unfused up to this run.
    int64_t unfused_until = 0;
    int64_t runs = 0;
    int64_t streak = 0;  // Repeats in a row.
    int64_t last_run = 0, last_gap = 0, last_step = 0;
    int64_t last_run_of_family = 0;
    // Whether its latest run was part of a round of sizes that repeats.
    bool is_in_round = false;
    double lost_by_last_run = 0;  // See `seconds_lost_`.
  };

  struct Change {
    bool invalidates = false;  // Its optimised plans must be dropped.
    std::string_view cause;    // As `Cause::kind`, or empty.
  };

  explicit OptimizePolicy(const Settings& settings)
      : setting_(settings.optimize), background_(settings.background) {}

  // With `guess_offsets`, even a first run treats its offsets as constants.
  Change NoteRun(History& history, const Graph& graph,
                 const RunContext& context, bool guess_offsets);
  // Whether a graph that is due to be optimised waits for its plan.
  bool Waits(const History& history, const Graph& graph,
             const RunContext& context);
  // Whether the same ops were first optimised with other sizes.
  bool IsResized(const Graph& graph);
  // How many different graphs have run with the same ops.
  int64_t SizesSeen(const Graph& graph);

 private:
  // The graphs with one `op_names_hash`.
  struct Family {
    int64_t members = 0, runs = 0;
    int64_t first_run = 0, first_step = 0;
    // The family's runs since its latest member last ran; 0 for a new member.
    int64_t round = 0;
    int64_t streak = 0;  // Runs in a row that have kept to that round.
    std::optional<Fingerprint> first_optimized;  // Its `Graph::computation`.
  };

  void CountRun(History& history, Family& family, const Graph& graph,
                const RunContext& context);
  void CountRunOfFamily(History& history, Family& family, int64_t step) const;
  // Each of these is empty if there is none.
  std::string_view ReasonToOptimizeAtOnce(const History& history,
                                          const Graph& graph,
                                          const RunContext& context) const;
  std::string_view ReasonToOptimize(const History& history,
                                    const Family& family,
                                    const Graph& graph) const;

  const Policy setting_, background_;
  LruCache<uint64_t, Family> families_{4096};
  int64_t runs_ = 0;
  // The estimated time that all runs so far would have lost if unfused.
  double seconds_lost_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_OPTIMIZE_POLICY_H_
