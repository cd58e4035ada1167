#include "frontend/compile/executable_cache.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "codegen/compiler.h"
#include "frontend/compile/direct.h"
#include "frontend/compile/to_mlir.h"
#include "frontend/diagnostics/profile.h"
#include "support/recompute.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

constexpr size_t kMaxEntries = 1024;
constexpr size_t kMaxVariants = 8;
// About 100 MB of executables. The latest few stay whatever their size.
constexpr int64_t kMaxStepsHeld = 1 << 17;
constexpr size_t kMinEntries = 64;

proto::Target OneDevice(proto::Target target) {
  target.mutable_topology()->set_hosts(1);
  target.mutable_topology()->set_devices_per_host(1);
  target.mutable_topology()->clear_host_index();
  // Autotuning could give each process different bits.
  target.mutable_hardware()->clear_tunes();
  return target;
}

std::string DescribeCompilation(const Graph& graph, const CutSite& site,
                                bool optimizes) {
  return absl::StrCat(optimizes ? "compiling and optimising " : "compiling ",
                      Counted(std::ssize(graph.nodes), "operation"),
                      site.source_line.empty() ? "" : " at ", site.source_line);
}

}  // namespace

ExecutableCache::ExecutableCache(const Settings& settings, Journal& journal,
                                 Scope scope)
    : settings_(settings),
      journal_(journal),
      scope_(scope),
      policy_(settings.optimize) {}

ExecutableCache::~ExecutableCache() = default;

int64_t ExecutableCache::StorableBytesOn(const proto::Target& target) const {
  const bool splits = settings_.sharding != proto::Options::NEVER;
  return StorableBytes(target.hardware().memory_bytes() *
                       (splits ? DeviceCountOn(target) : 1));
}

int64_t ExecutableCache::kernels_compiled() const {
  return compiler_ ? compiler_->kernels_compiled() : 0;
}

absl::StatusOr<std::shared_ptr<runtime::LoadedExecutable>> ExecutableCache::Get(
    Session& session, runtime::Client& client, const Graph& graph,
    const RunContext& context) {
  Entry& entry = Touch(graph.key);
  Cause cause;
  if (entry.history.runs == 0)
    cause = recompile_causes_.Explain(graph, context.site);
  // A GPU can vectorise only at known offsets. So there the first run assumes
  // that its offsets are constants, at the risk of compiling again.
  const bool guess_offsets =
      client.target().hardware().kind() == proto::Hardware::CUDA;
  const OptimizePolicy::Change change =
      policy_.NoteRun(entry.history, graph, context, guess_offsets);
  if (change.invalidates) Drop(entry, 0, entry.variants.size());
  if (!change.cause.empty()) cause = {change.cause};

  Variant wanted{.shardings = Shardings(graph.arguments.size(), Sharding()),
                 .optimized = entry.history.optimized()};
  last_choice_ =
      wanted.optimized ? 1 + entry.history.constant_offsets.size() : 0;
  if (DeviceCountOn(client.target()) > 1) {
    std::ranges::transform(
        graph.arguments, wanted.shardings.begin(),
        [](const Value* argument) { return argument->array->sharding(); });
  }
  auto& variants = entry.variants;
  const auto found =
      std::ranges::find(variants, wanted.shardings, &Variant::shardings);
  if (found != variants.end()) {
    if (found->optimized == wanted.optimized) return found->executable;
    Drop(entry, found - variants.begin(), 1);
  } else if (cause.kind.empty()) {
    cause = {variants.empty() ? "it had failed to compile"
                              : "its inputs lay differently on the devices"};
  }

  session.AllowBlocking();
  session.ShowProgress(
      DescribeCompilation(graph, context.site, wanted.optimized));
  const absl::Status compiled = Compile(session, client, graph, entry,
                                        context.site, std::move(cause), wanted);
  session.ShowProgress("");
  RETURN_IF_ERROR(compiled);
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

absl::StatusOr<Compilation> ExecutableCache::Lower(const proto::Target& target,
                                                   const Graph& graph,
                                                   const Entry& entry,
                                                   const Shardings& shardings) {
  const bool optimize = entry.history.optimized();
  proto::Target with_options = target;
  proto::Options& options = *with_options.mutable_options();
  options.set_unfused(!optimize);
  options.set_sharding(settings_.sharding);
  options.set_replicate_results(graph.replicate_results);
  options.set_deterministic(graph.deterministic);
  std::span<const Graph::Offset> fixed;
  if (optimize) {
    fixed = entry.history.constant_offsets;
    options.set_resized(policy_.IsResized(graph));
    options.set_memory_budget(target.hardware().memory_bytes());
  }
  // The direct path stores every value, and splits nothing.
  direct::Builder builder = compiler_->StartDirectly(target);
  const bool is_direct =
      !optimize && !graph.deterministic && MeshOf(target).size() == 1 &&
      !graph.cost.expands &&
      graph.cost.largest_bytes < OptimizePolicy::kLargeValueBytes &&
      BuildDirectly(graph, builder);
  mlir::OwningOpRef<mlir::ModuleOp> module;
  if (!is_direct || !settings_.dump_dir.empty()) {
    compiler_->RenewContextIfWorn();
    ASSIGN_OR_RETURN(
        module, BuildModule(graph, shardings, fixed, compiler_->context()));
  }
  return is_direct ? compiler_->Compile(std::move(builder), *module)
                   : compiler_->Compile(std::move(module), with_options);
}

absl::Status ExecutableCache::Compile(Session& session, runtime::Client& client,
                                      const Graph& graph, const Entry& entry,
                                      const CutSite& site, Cause cause,
                                      Variant& variant) {
  const int64_t start = runtime::NowNanoseconds();
  const Profile::Range range(session.profile().get(), "tarry::compile");
  if (!compiler_) {
    compiler_ =
        std::make_unique<Compiler>(settings_.cache_dir, settings_.dump_dir);
  }
  ++graphs_compiled_;
  const int64_t kernels_before = kernels_compiled();
  ASSIGN_OR_RETURN(
      Compilation compilation,
      Lower(scope_ == Scope::kOneDevice ? OneDevice(client.target())
                                        : client.target(),
            graph, entry, variant.shardings));
  for (const proto::Program& program : compilation.executable.programs()) {
    variant.steps += program.steps_size();
  }
  ASSIGN_OR_RETURN(variant.executable,
                   client.Load(std::move(compilation.executable)));
  const absl::Duration time =
      absl::Nanoseconds(runtime::NowNanoseconds() - start);
  const CompilationRecord record = {
      .cause = std::move(cause),
      .optimized_because = entry.history.optimized_because,
      .seconds = absl::ToDoubleSeconds(time),
      .kernels_compiled = kernels_compiled() - kernels_before,
      .operations = std::ssize(graph.nodes),
      .notes = std::move(compilation.notes)};
  if (session.profile())
    session.profile()->NoteCompilation(start, site, record);
  journal_.NoteCompilation(site, record);
  return absl::OkStatus();
}

}  // namespace tarry::frontend
