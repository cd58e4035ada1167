// Decides when a graph is worth optimising. Until then it runs unfused.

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
};

// It reads no clock, so processes that run the same graphs decide alike.
class OptimizePolicy {
 public:
  // A graph with a value of this size is optimised on its first run.
  static constexpr int64_t kLargeValueBytes = int64_t{256} << 20;

  // The runs of one graph so far, and how the next is to be compiled.
  struct History {
    bool optimized() const { return !optimized_because.empty(); }

    std::string_view optimized_because;
    // The offsets that have been the same in every run. Optimised code has them
    // as constants, which lets slices fold and vectors align.
    std::vector<Graph::Offset> constant_offsets;
    bool has_run_unfused = false;
    // Optimised, it ran out of memory, so it stays unfused up to this run.
    int64_t unfused_until = 0;
    int64_t runs = 0;
    int64_t streak = 0;  // Repeats in a row.
    int64_t last_run = 0, last_gap = 0, last_step = 0;
    double lost_by_last_run = 0;  // See `seconds_lost_`.
  };

  struct Change {
    bool invalidates = false;  // The graph's executables must be dropped.
    std::string_view cause;    // As `Cause::kind`, or empty.
  };

  explicit OptimizePolicy(Policy setting) : setting_(setting) {}

  // With `guess_offsets`, even a first run treats its offsets as constants.
  Change NoteRun(History& history, const Graph& graph,
                 const RunContext& context, bool guess_offsets);
  // Whether the same ops were first optimised with other sizes.
  bool IsResized(const Graph& graph);

 private:
  // The graphs with one `op_names_hash`.
  struct Family {
    int64_t members = 0;
    std::optional<Fingerprint> first_optimized;  // Its `Graph::computation`.
  };

  void CountRun(History& history, const Graph& graph,
                const RunContext& context);
  std::string_view ReasonToOptimize(const History& history, const Graph& graph,
                                    const RunContext& context);

  const Policy setting_;
  LruCache<uint64_t, Family> families_{4096};
  int64_t runs_ = 0;
  // The estimated time that all runs so far would have lost if unfused.
  double seconds_lost_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_OPTIMIZE_POLICY_H_
