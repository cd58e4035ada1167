// The executables of recent graphs.

#ifndef TARRY_FRONTEND_COMPILE_EXECUTABLE_CACHE_H_
#define TARRY_FRONTEND_COMPILE_EXECUTABLE_CACHE_H_

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "frontend/compile/optimize_policy.h"
#include "frontend/compile/settings.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/diagnostics/recompile_causes.h"
#include "frontend/record/graph.h"
#include "frontend/record/types.h"
#include "frontend/session/session.h"
#include "runtime/client/client.h"

namespace tarry {
class Compiler;
struct Compilation;
}  // namespace tarry

namespace tarry::frontend {

class ExecutableCache {
 public:
  // The devices that it compiles for.
  enum class Scope : uint8_t { kAllDevices, kOneDevice };

  ExecutableCache(const Settings& settings, Journal& journal, Scope scope);
  ~ExecutableCache();

  // Counts a run of `graph`, and compiles it if need be.
  absl::StatusOr<std::shared_ptr<runtime::LoadedExecutable>> Get(
      Session& session, runtime::Client& client, const Graph& graph,
      const RunContext& context);

  int64_t DeviceCountOn(const proto::Target& target) const {
    return scope_ == Scope::kAllDevices ? MeshOf(target).size() : 1;
  }
  // The largest value that is worth storing, over all devices.
  int64_t StorableBytesOn(const proto::Target& target) const;
  // A hash of how the last `Get` chose to compile its graph.
  uint64_t last_choice() const { return last_choice_; }
  bool always_splits() const {
    return settings_.sharding == proto::Options::ALWAYS;
  }

  int64_t graphs_compiled() const { return graphs_compiled_; }
  int64_t kernels_compiled() const;

 private:
  using Shardings = std::vector<std::optional<Sharding>>;

  struct Variant {
    Shardings shardings;
    bool optimized = false;
    std::shared_ptr<runtime::LoadedExecutable> executable;
    int64_t steps = 0;  // In all its programs: a measure of its memory.
  };

  struct Entry {
    Fingerprint key;
    std::vector<Variant> variants;
    OptimizePolicy::History history;
  };

  Entry& Touch(const Fingerprint& key);
  void EvictOldest();
  void Drop(Entry& entry, size_t first_variant, size_t count);
  absl::StatusOr<Compilation> Lower(const proto::Target& target,
                                    const Graph& graph, const Entry& entry,
                                    const Shardings& shardings);
  absl::Status Compile(Session& session, runtime::Client& client,
                       const Graph& graph, const Entry& entry,
                       const CutSite& site, Cause cause, Variant& variant);

  const Settings settings_;
  Journal& journal_;
  const Scope scope_;
  OptimizePolicy policy_;
  uint64_t last_choice_ = 0;
  std::unique_ptr<Compiler> compiler_;
  std::list<Entry> entries_;  // The latest first.
  absl::flat_hash_map<Fingerprint, std::list<Entry>::iterator> index_;
  RecompileCauses recompile_causes_;
  int64_t steps_held_ = 0;
  int64_t graphs_compiled_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_EXECUTABLE_CACHE_H_
