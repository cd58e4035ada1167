#include "frontend/cache.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "codegen/compiler.h"
#include "frontend/direct.h"
#include "frontend/lowering.h"
#include "frontend/settings.h"
#include "support/recompute.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

constexpr size_t kMaxEntries = 1024;
constexpr size_t kMaxVariants = 8;

// The most graphs in a loop that is recognised without the marks of steps.
constexpr int64_t kLongestCycle = 8;
// A family with more members has changing sizes, which may repeat by chance.
constexpr int64_t kSmallFamily = 4;
constexpr int64_t kStreakDespiteChance = 3;

constexpr int64_t kLargeValueBytes = int64_t{256} << 20;
constexpr double kManyBytes = 16e9;

// Rough rates: they only have to tell a hundred runs from ten thousand.
double SecondsLostUnfused(const Cost& cost) {
  return 1e-6 * static_cast<double>(cost.steps) + cost.bytes / 20e9;
}

double SecondsToOptimize(const Cost& cost) {
  return 0.05 + 1e-3 * static_cast<double>(cost.steps);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ExecutableCache>> ExecutableCache::Create(
    Journal& journal) {
  ASSIGN_OR_RETURN(Settings settings, Settings::FromEnvironment());
  return absl::WrapUnique(new ExecutableCache(std::move(settings), journal));
}

ExecutableCache::ExecutableCache(Settings settings, Journal& journal)
    : settings_(std::make_unique<Settings>(std::move(settings))),
      journal_(journal) {}

ExecutableCache::~ExecutableCache() = default;

int64_t ExecutableCache::StorableBytesOn(const proto::Target& target) const {
  const bool splits = settings_->sharding != Policy::kNever;
  return StorableBytes(target.memory_bytes() *
                       (splits ? target.device_count() : 1));
}

int64_t ExecutableCache::kernels_compiled() const {
  return compiler_ ? compiler_->kernels_compiled() : 0;
}

absl::StatusOr<std::shared_ptr<runtime::LoadedExecutable>> ExecutableCache::Get(
    Session& session, runtime::Client& client, const Graph& graph,
    const Occasion& occasion) {
  Entry& entry = Touch(graph.key);
  std::string_view change = entry.runs == 0 ? JoinFamily(graph) : "";
  CountRun(entry, occasion.step);
  if (DropMovedOffsets(entry, graph)) {
    change = "a slice that had stayed in place has moved";
  }
  if (entry.optimized_because.empty()) {
    entry.optimized_because = ReasonToOptimize(entry, graph, occasion);
    // One run says nothing about what stays the same.
    if (entry.runs == 1 && entry.optimized_because.empty()) {
      entry.steady = graph.offsets;
    }
  }

  Variant wanted{.placements = Placements(graph.arguments.size(), Placement()),
                 .optimized = !entry.optimized_because.empty()};
  if (client.target().device_count() > 1) {
    std::ranges::transform(
        graph.arguments, wanted.placements.begin(),
        [](const Value* argument) { return argument->array->placement(); });
  }
  auto& variants = entry.variants;
  const auto found =
      std::ranges::find(variants, wanted.placements, &Variant::placements);
  if (found != variants.end()) {
    if (found->optimized == wanted.optimized) return found->executable;
    change = "it had run unfused";
    variants.erase(found);
  } else if (change.empty()) {
    change = variants.empty() ? "it had failed to compile"
                              : "its inputs lie differently on the devices";
  }

  session.AllowBlocking();
  const std::string why =
      absl::StrCat(change, wanted.optimized ? "; optimised because " : "",
                   entry.optimized_because);
  const auto fixed =
      std::span(entry.steady).first(wanted.optimized ? entry.steady.size() : 0);
  RETURN_IF_ERROR(Compile(client, graph, fixed, occasion.site, why, wanted));
  if (variants.size() == kMaxVariants) variants.erase(variants.begin());
  return variants.emplace_back(std::move(wanted)).executable;
}

ExecutableCache::Entry& ExecutableCache::Touch(const Fingerprint& key) {
  if (const auto found = index_.find(key); found != index_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    return entries_.front();
  }
  if (entries_.size() == kMaxEntries) {
    index_.erase(entries_.back().key);
    entries_.pop_back();
  }
  entries_.push_front({.key = key});
  index_[key] = entries_.begin();
  return entries_.front();
}

void ExecutableCache::CountRun(Entry& entry, int64_t step) {
  ++runs_;
  if (entry.runs++ > 0) {
    const int64_t gap = runs_ - entry.last_run;
    const bool repeats = step == entry.last_step + 1 ||
                         (gap == entry.last_gap && gap <= kLongestCycle);
    entry.streak = repeats ? entry.streak + 1 : 0;
    entry.last_gap = gap;
  }
  entry.last_run = runs_;
  entry.last_step = step;
}

bool ExecutableCache::DropMovedOffsets(Entry& entry, const Graph& graph) {
  const size_t moved = std::erase_if(entry.steady, [&](Graph::Offset offset) {
    return graph.scalars[offset.scalar] != offset.value;
  });
  if (moved == 0 || entry.optimized_because.empty()) return false;
  // A wrong guess is not made again, so it costs one compilation at most.
  entry.steady.clear();
  entry.variants.clear();
  return true;
}

std::string_view ExecutableCache::ReasonToOptimize(const Entry& entry,
                                                   const Graph& graph,
                                                   const Occasion& occasion) {
  if (settings_->optimize == Policy::kNever) return "";
  if (settings_->optimize == Policy::kAlways) return "TARRY_OPTIMIZE says so";
  if (occasion.short_of_memory) return "unfused it ran out of memory";
  const Cost& cost = graph.cost;
  if (cost.largest_bytes >= kLargeValueBytes || cost.bytes >= kManyBytes) {
    return "unfused it would touch very many bytes";
  }
  const bool sizes_change = families_[graph.outline].members > kSmallFamily;
  if (entry.streak >= (sizes_change ? kStreakDespiteChance : 1)) {
    return "it repeats";
  }
  if (static_cast<double>(entry.runs - 1) * SecondsLostUnfused(cost) >
      SecondsToOptimize(cost)) {
    return "it has run often enough for that to pay";
  }
  return "";
}

// Says how a graph that is not in the cache differs from earlier ones.
std::string_view ExecutableCache::JoinFamily(const Graph& graph) {
  if (families_.size() >= 4 * kMaxEntries) families_.clear();
  Family& family = families_[graph.outline];
  if (family.members > 0 && family.last_computation == graph.computation) {
    return "the same work as before leaves other tensors alive";
  }
  family.last_computation = graph.computation;
  return family.members++ == 0
             ? "it is new"
             : "the same operations as before have other sizes or arguments";
}

absl::StatusOr<Compilation> ExecutableCache::Lower(
    const proto::Target& target, const Graph& graph,
    std::span<const Graph::Offset> fixed, const Variant& variant) {
  // The direct way stores every value, and splits nothing.
  const bool may_be_direct = !variant.optimized && target.device_count() == 1 &&
                             !graph.cost.expands &&
                             graph.cost.largest_bytes < kLargeValueBytes;
  direct::Builder builder = compiler_->StartDirectly(target);
  const bool is_direct = may_be_direct && BuildDirectly(graph, builder);
  mlir::OwningOpRef<mlir::ModuleOp> module;
  if (!is_direct || !settings_->dump_dir.empty()) {
    ASSIGN_OR_RETURN(module, BuildModule(graph, variant.placements, fixed,
                                         compiler_->context()));
  }
  if (is_direct) return compiler_->Compile(std::move(builder), *module);
  return compiler_->Compile(std::move(module),
                            {.target = target,
                             .optimize = variant.optimized,
                             .sharding = settings_->sharding});
}

absl::Status ExecutableCache::Compile(runtime::Client& client,
                                      const Graph& graph,
                                      std::span<const Graph::Offset> fixed,
                                      const CutSite& site, std::string_view why,
                                      Variant& variant) {
  if (!compiler_) {
    compiler_ =
        std::make_unique<Compiler>(settings_->cache_dir, settings_->dump_dir);
  }
  ++graphs_compiled_;
  ASSIGN_OR_RETURN(Compilation compilation,
                   Lower(client.target(), graph, fixed, variant));
  journal_.NoteGraph(
      site,
      absl::StrCat("A graph of ", graph.nodes.size(),
                   graph.nodes.size() == 1 ? " operation" : " operations",
                   " was compiled: ", why, "."),
      std::move(compilation.notes));
  ASSIGN_OR_RETURN(variant.executable,
                   client.Load(std::move(compilation.executable)));
  return absl::OkStatus();
}

}  // namespace tarry::frontend
