// The executables of recent graphs, and when a graph is worth optimising.

#ifndef TARRY_FRONTEND_CACHE_H_
#define TARRY_FRONTEND_CACHE_H_

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "frontend/changes.h"
#include "frontend/graph.h"
#include "frontend/journal.h"
#include "frontend/session.h"
#include "frontend/types.h"
#include "runtime/client.h"

namespace tarry {
class Compiler;
struct Compilation;
}  // namespace tarry

namespace tarry::frontend {

struct Settings;

class ExecutableCache {
 public:
  // The circumstances in which a graph is to run.
  struct Occasion {
    CutSite site;
    int64_t step = 0;
    bool short_of_memory = false;
    // The processes of a mesh have compiled it in different ways.
    bool disputed = false;
  };

  // Takes its settings from the environment. With `alone`, it compiles for one
  // device, however many there are.
  static absl::StatusOr<std::unique_ptr<ExecutableCache>> Create(
      Journal& journal, bool alone = false);
  ~ExecutableCache();

  // Counts a run of `graph`, and compiles it if need be.
  absl::StatusOr<std::shared_ptr<runtime::LoadedExecutable>> Get(
      Session& session, runtime::Client& client, const Graph& graph,
      const Occasion& occasion);

  // The largest value that is worth storing, over all devices.
  int64_t StorableBytesOn(const proto::Target& target) const;
  // Stands for how the last `Get` chose to compile its graph.
  uint64_t last_choice() const { return last_choice_; }
  bool always_splits() const;

  int64_t graphs_compiled() const { return graphs_compiled_; }
  int64_t kernels_compiled() const;

 private:
  using Placements = std::vector<std::optional<Placement>>;

  struct Variant {
    Placements placements;
    bool optimized = false;
    std::shared_ptr<runtime::LoadedExecutable> executable;
    int64_t steps = 0;  // In all its programs: a measure of its memory.
  };

  struct Entry {
    Fingerprint key;
    std::vector<Variant> variants;
    // Empty until the graph is to be optimised.
    std::string_view optimized_because;
    bool has_run_unfused = false;
    // Optimised, it ran out of memory, so it stays unfused up to this run.
    int64_t unfused_until = 0;
    // The offsets that have been the same in every run. Optimised code has them
    // as constants, which lets slices fold and vectors align.
    std::vector<Graph::Offset> steady;
    int64_t runs = 0;
    int64_t streak = 0;  // Repeats in a row.
    int64_t last_run = 0, last_gap = 0, last_step = 0;
    double lost_by_last_run = 0;  // See `seconds_lost_`.
  };

  // The graphs with one outline.
  struct Family {
    int64_t members = 0;
    std::optional<Fingerprint> first_optimized;  // Its computation.
  };

  ExecutableCache(Settings settings, Journal& journal, bool alone);

  Entry& Touch(const Fingerprint& key);
  void EvictOldest();
  void Drop(Entry& entry, size_t first_variant, size_t count);
  void CountRun(Entry& entry, const Graph& graph, const Occasion& occasion);
  // Returns whether that made the entry's executables useless.
  bool DropMovedOffsets(Entry& entry, const Graph& graph);
  // Returns whether the graph is to run unfused again, as it did while it
  // fitted.
  static bool BackOff(Entry& entry, const Occasion& occasion);
  std::string_view ReasonToOptimize(const Entry& entry, const Graph& graph,
                                    const Occasion& occasion);
  absl::StatusOr<Compilation> Lower(const proto::Target& target,
                                    const Graph& graph, const Entry& entry,
                                    const Placements& placements);
  absl::Status Compile(Session& session, runtime::Client& client,
                       const Graph& graph, const Entry& entry,
                       const CutSite& site, Cause cause, Variant& variant);

  std::unique_ptr<const Settings> settings_;
  Journal& journal_;
  const bool alone_;
  uint64_t last_choice_ = 0;
  std::unique_ptr<Compiler> compiler_;
  std::list<Entry> entries_;  // The latest first.
  absl::flat_hash_map<Fingerprint, std::list<Entry>::iterator> index_;
  absl::flat_hash_map<uint64_t, Family> families_;
  ChangeFinder changes_;
  int64_t steps_held_ = 0;
  int64_t runs_ = 0;
  // What all runs so far would have lost unfused, by the estimate.
  double seconds_lost_ = 0;
  int64_t graphs_compiled_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_CACHE_H_
