#include "frontend/cache.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/time/time.h"
#include "codegen/compiler.h"
#include "frontend/direct.h"
#include "frontend/lowering.h"
#include "frontend/profile.h"
#include "frontend/settings.h"
#include "support/recompute.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

constexpr size_t kMaxEntries = 1024;
constexpr size_t kMaxVariants = 8;
// About 100 MB of executables. The latest few stay whatever their size.
constexpr int64_t kMaxStepsHeld = 1 << 17;
constexpr size_t kMinEntries = 64;

// The most graphs in a loop that is recognised without the marks of steps.
constexpr int64_t kLongestCycle = 8;
// A graph with a smaller part in its loop is a fragment between read-backs.
constexpr double kLeastShareOfLoop = 1.0 / 8;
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

proto::Target OneDevice(proto::Target target) {
  target.set_device_count(1);
  target.clear_process_count();
  target.clear_tunes();  // All processes must read the same bits.
  target.clear_process_index();
  return target;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ExecutableCache>> ExecutableCache::Create(
    Journal& journal, bool alone) {
  ASSIGN_OR_RETURN(Settings settings, Settings::FromEnvironment());
  return absl::WrapUnique(
      new ExecutableCache(std::move(settings), journal, alone));
}

ExecutableCache::ExecutableCache(Settings settings, Journal& journal,
                                 bool alone)
    : settings_(std::make_unique<Settings>(std::move(settings))),
      journal_(journal),
      alone_(alone) {}

ExecutableCache::~ExecutableCache() = default;

int64_t ExecutableCache::StorableBytesOn(const proto::Target& target) const {
  const bool splits = settings_->sharding != Policy::kNever && !alone_;
  return StorableBytes(target.memory_bytes() *
                       (splits ? target.device_count() : 1));
}

bool ExecutableCache::always_splits() const {
  return settings_->sharding == Policy::kAlways;
}

int64_t ExecutableCache::kernels_compiled() const {
  return compiler_ ? compiler_->kernels_compiled() : 0;
}

absl::StatusOr<std::shared_ptr<runtime::LoadedExecutable>> ExecutableCache::Get(
    Session& session, runtime::Client& client, const Graph& graph,
    const Occasion& occasion) {
  Entry& entry = Touch(graph.key);
  Cause cause;
  if (entry.runs == 0) {
    cause = changes_.Explain(graph, occasion.site);
    if (families_.size() >= 4 * kMaxEntries) families_.clear();
    ++families_[graph.outline].members;
  }
  CountRun(entry, graph, occasion);
  if (DropMovedOffsets(entry, graph)) {
    cause = {"a slice that had stayed in place moved"};
  }
  if (occasion.disputed) {
    entry.optimized_because = "some process of the mesh has optimised it";
    if (!entry.steady.empty()) Drop(entry, 0, entry.variants.size());
    entry.steady.clear();
  }
  if (BackOff(entry, occasion)) {
    cause = {"optimised it ran out of memory"};
  } else if (entry.optimized_because.empty()) {
    entry.optimized_because = ReasonToOptimize(entry, graph, occasion);
    // One run says nothing about what stays the same. But a GPU can only move
    // vectors at offsets that it knows, so there a guess is worth its risk.
    const bool guesses = client.target().kind() == proto::Target::CUDA &&
                         settings_->optimize == Policy::kAuto;
    if (entry.runs == 1 && !graph.deterministic &&
        (entry.optimized_because.empty() || guesses)) {
      entry.steady = graph.offsets;
    }
  }

  Variant wanted{.placements = Placements(graph.arguments.size(), Placement()),
                 .optimized = !entry.optimized_because.empty()};
  entry.has_run_unfused |= !wanted.optimized;
  last_choice_ = wanted.optimized ? 1 + entry.steady.size() : 0;
  if (client.target().device_count() > 1 && !alone_) {
    std::ranges::transform(
        graph.arguments, wanted.placements.begin(),
        [](const Value* argument) { return argument->array->placement(); });
  }
  auto& variants = entry.variants;
  const auto found =
      std::ranges::find(variants, wanted.placements, &Variant::placements);
  if (found != variants.end()) {
    if (found->optimized == wanted.optimized) return found->executable;
    Drop(entry, found - variants.begin(), 1);
  } else if (cause.kind.empty()) {
    cause = {variants.empty() ? "it had failed to compile"
                              : "its inputs lay differently on the devices"};
  }

  session.AllowBlocking();
  RETURN_IF_ERROR(Compile(session, client, graph, entry, occasion.site,
                          std::move(cause), wanted));
  if (variants.size() == kMaxVariants) Drop(entry, 0, 1);
  steps_held_ += wanted.steps;
  while (steps_held_ > kMaxStepsHeld && entries_.size() > kMinEntries) {
    EvictOldest();
  }
  return variants.emplace_back(std::move(wanted)).executable;
}

ExecutableCache::Entry& ExecutableCache::Touch(const Fingerprint& key) {
  if (const auto found = index_.find(key); found != index_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    return entries_.front();
  }
  if (entries_.size() == kMaxEntries) EvictOldest();
  entries_.push_front({.key = key});
  index_[key] = entries_.begin();
  return entries_.front();
}

void ExecutableCache::EvictOldest() {
  Drop(entries_.back(), 0, entries_.back().variants.size());
  index_.erase(entries_.back().key);
  entries_.pop_back();
}

void ExecutableCache::Drop(Entry& entry, size_t first_variant, size_t count) {
  const auto dropped = std::span(entry.variants).subspan(first_variant, count);
  for (const Variant& variant : dropped) steps_held_ -= variant.steps;
  const auto first = entry.variants.begin() + first_variant;
  entry.variants.erase(first, first + count);
}

void ExecutableCache::CountRun(Entry& entry, const Graph& graph,
                               const Occasion& occasion) {
  const double lost = SecondsLostUnfused(graph.cost);
  ++runs_;
  seconds_lost_ += lost;
  if (entry.runs++ > 0) {
    const int64_t gap = runs_ - entry.last_run;
    const bool repeats = occasion.step == entry.last_step + 1 ||
                         (gap == entry.last_gap && gap <= kLongestCycle);
    const bool is_fragment =
        occasion.site.reason == CutReason::kRead &&
        lost < kLeastShareOfLoop * (seconds_lost_ - entry.lost_by_last_run);
    entry.streak = repeats && !is_fragment ? entry.streak + 1 : 0;
    entry.last_gap = gap;
  }
  entry.last_run = runs_;
  entry.last_step = occasion.step;
  entry.lost_by_last_run = seconds_lost_;
}

bool ExecutableCache::DropMovedOffsets(Entry& entry, const Graph& graph) {
  const size_t moved = std::erase_if(entry.steady, [&](Graph::Offset offset) {
    return graph.scalars[offset.scalar] != offset.value;
  });
  if (moved == 0 || entry.optimized_because.empty()) return false;
  // A wrong guess from two runs is not made again, so it costs one compilation.
  if (entry.runs > 2) entry.steady.clear();
  Drop(entry, 0, entry.variants.size());
  return true;
}

bool ExecutableCache::BackOff(Entry& entry, const Occasion& occasion) {
  if (!occasion.short_of_memory || occasion.disputed ||
      entry.optimized_because.empty() || !entry.has_run_unfused) {
    return false;
  }
  entry.optimized_because = "";
  // The lack of memory may pass, so there are more tries, ever more rarely.
  entry.unfused_until = 2 * entry.runs;
  return true;
}

std::string_view ExecutableCache::ReasonToOptimize(const Entry& entry,
                                                   const Graph& graph,
                                                   const Occasion& occasion) {
  if (settings_->optimize == Policy::kNever) return "";
  if (settings_->optimize == Policy::kAlways) return "TARRY_OPTIMIZE says so";
  // Fusion changes the order of sums, so every run must be like the first.
  if (graph.deterministic) return "its results must be deterministic";
  if (occasion.short_of_memory) return "unfused it ran out of memory";
  if (entry.runs <= entry.unfused_until) return "";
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

absl::StatusOr<Compilation> ExecutableCache::Lower(
    const proto::Target& target, const Graph& graph, const Entry& entry,
    const Placements& placements) {
  CompileOptions options{.target = target,
                         .optimize = !entry.optimized_because.empty(),
                         .sharding = settings_->sharding,
                         .whole_results = graph.whole_results};
  options.target.set_deterministic(graph.deterministic);
  std::span<const Graph::Offset> fixed;
  if (options.optimize) {
    fixed = entry.steady;
    std::optional<Fingerprint>& first =
        families_[graph.outline].first_optimized;
    if (!first) first = graph.computation;
    options.resized = *first != graph.computation;
  }
  // The direct way stores every value, and splits nothing.
  direct::Builder builder = compiler_->StartDirectly(target);
  const bool is_direct = !options.optimize && !graph.deterministic &&
                         target.device_count() == 1 && !graph.cost.expands &&
                         graph.cost.largest_bytes < kLargeValueBytes &&
                         BuildDirectly(graph, builder);
  mlir::OwningOpRef<mlir::ModuleOp> module;
  if (!is_direct || !settings_->dump_dir.empty()) {
    compiler_->RenewContextIfWorn();
    ASSIGN_OR_RETURN(
        module, BuildModule(graph, placements, fixed, compiler_->context()));
  }
  return is_direct ? compiler_->Compile(std::move(builder), *module)
                   : compiler_->Compile(std::move(module), options);
}

absl::Status ExecutableCache::Compile(Session& session, runtime::Client& client,
                                      const Graph& graph, const Entry& entry,
                                      const CutSite& site, Cause cause,
                                      Variant& variant) {
  const int64_t start = runtime::NowNanoseconds();
  if (!compiler_) {
    compiler_ =
        std::make_unique<Compiler>(settings_->cache_dir, settings_->dump_dir);
  }
  ++graphs_compiled_;
  const int64_t kernels_before = kernels_compiled();
  ASSIGN_OR_RETURN(Compilation compilation,
                   Lower(alone_ ? OneDevice(client.target()) : client.target(),
                         graph, entry, variant.placements));
  for (const proto::Program& program : compilation.executable.programs()) {
    variant.steps += program.steps_size();
  }
  ASSIGN_OR_RETURN(variant.executable,
                   client.Load(std::move(compilation.executable)));
  const absl::Duration time =
      absl::Nanoseconds(runtime::NowNanoseconds() - start);
  CompilationRecord record = {
      .cause = std::move(cause),
      .optimized_because = entry.optimized_because,
      .seconds = absl::ToDoubleSeconds(time),
      .kernels_compiled = kernels_compiled() - kernels_before,
      .operations = std::ssize(graph.nodes),
      .notes = std::move(compilation.notes)};
  if (session.profile())
    session.profile()->NoteCompilation(start, site, record);
  journal_.NoteCompilation(site, std::move(record));
  return absl::OkStatus();
}

}  // namespace tarry::frontend
