#include "codegen/device_compiler.h"

#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "codegen/derivations.h"
#include "codegen/program/notes.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/invariants.h"
#include "passes/recompute/rewrite.h"
#include "support/status.h"

namespace tarry {
namespace {

using ::mlir::func::FuncOp;

absl::StatusOr<BuiltProgram> CompileOnce(DeviceCompiler& compiler,
                                         FuncOp function,
                                         int64_t storable_bytes,
                                         Dumper dumper) {
  const PassOptions& options = compiler.options;
  PassContext context{options};
  context.storable_bytes = storable_bytes;
  RETURN_IF_ERROR(dumper.After("shard", function));
  RETURN_IF_ERROR(RunStage(Pass::kEachDevice, function, context, dumper));
  compiler.notes = std::move(context.notes);
  if (options.optimize)
    llvm::append_range(compiler.notes, DescribeFusions(function));
  // Blocks of one value differ only in offsets, so they share kernels.
  const bool generic = !options.optimize || context.blocks > 1;
  ASSIGN_OR_RETURN(BuiltProgram built,
                   BuildProgram(function, compiler.backend, options, generic,
                                compiler.adapt, compiler.kernels, dumper));
  llvm::append_range(compiler.notes, DescribeRecomputation(function));
  RETURN_IF_ERROR(
      CompileDerivations(function, context, dumper, compiler, built));
  built.program.set_dot_flops(context.dot_flops + built.recomputed_flops);
  return built;
}

// If any argument is `invariant`, it compiles copies of the graphs.
absl::StatusOr<DevicePrograms> CompileEach(const ShardingResult& sharded,
                                           const std::vector<bool>& invariant,
                                           DeviceCompiler compiler,
                                           const Dumper& dumper) {
  std::vector<BuiltProgram> built;
  for (auto [index, original] : llvm::enumerate(sharded.graphs)) {
    mlir::OwningOpRef<mlir::ModuleOp> copy;
    if (!invariant.empty()) {
      copy = original.get().clone();
      SetInvariantArguments(FunctionOf(*copy), invariant);
    }
    const int64_t device =
        PositionOf(static_cast<int64_t>(index), sharded.graph_of_device);
    ASSIGN_OR_RETURN(
        built.emplace_back(),
        compiler.Compile(copy ? *copy : *original,
                         dumper.Within(absl::StrCat("device-", device))));
  }
  return DevicePrograms{std::move(built), std::move(compiler.kernels),
                        std::move(compiler.derivations),
                        std::move(compiler.notes)};
}

}  // namespace

int KernelTable::operator()(KernelSource source) {
  const auto [entry, added] = indices.try_emplace(source.name, sources.size());
  if (added) sources.push_back(std::move(source));
  return entry->second;
}

absl::Status RunStage(Pass::Stage stage, FuncOp function, PassContext& context,
                      Dumper& dumper) {
  return RunPasses(stage, function, context, [&](std::string_view pass) {
    return dumper.After(pass, function);
  });
}

// Large values that fit one by one may not fit together. The graph is then
// compiled again, with a lower limit on the size of a stored value.
absl::StatusOr<BuiltProgram> DeviceCompiler::Compile(mlir::ModuleOp graph,
                                                     const Dumper& dumper) {
  constexpr int64_t kLimitDivisor = 8;
  const int64_t limit = backend.target().hardware().memory_bytes();
  if (limit == 0 || !HasExpansions(FunctionOf(graph)))
    return CompileOnce(*this, FunctionOf(graph), options.storable_bytes,
                       dumper);
  const mlir::OwningOpRef<mlir::ModuleOp> copy = graph.clone();
  KernelTable earlier_kernels = kernels;
  const size_t earlier_derivations = derivations.size();
  ASSIGN_OR_RETURN(
      BuiltProgram built,
      CompileOnce(*this, FunctionOf(*copy), options.storable_bytes, dumper));
  const bool fits = options.memory_budget == 0 ||
                    built.forecast.peak_bytes <= options.memory_budget;
  if (fits && built.program.arena_bytes() <= limit / 3 * 2) return built;
  kernels = std::move(earlier_kernels);
  derivations.resize(earlier_derivations);
  return CompileOnce(*this, FunctionOf(graph),
                     options.storable_bytes / kLimitDivisor,
                     dumper.Within("frugal"));
}

absl::StatusOr<DevicePrograms> CompileDevices(
    const ShardingResult& sharded, const std::vector<bool>& invariant,
    const Backend& backend, const PassOptions& options, FusionCode::Adapt adapt,
    const Dumper& dumper) {
  if (options.optimize && !invariant.empty()) {
    // Nothing is recomputed to make room for hoisted values.
    PassOptions unlimited = options;
    unlimited.memory_budget = 0;
    ASSIGN_OR_RETURN(
        DevicePrograms hoisted,
        CompileEach(sharded, invariant, {backend, unlimited, adapt}, dumper));
    const auto fits = [&](const BuiltProgram& built) {
      return built.forecast.peak_bytes <= options.memory_budget;
    };
    if (options.memory_budget == 0 || llvm::all_of(hoisted.built, fits))
      return hoisted;
  }
  return CompileEach(sharded, {}, {backend, options, adapt}, dumper);
}

absl::StatusOr<Trial> TryToCompile(const Backend& backend, PassOptions options,
                                   mlir::ModuleOp graph, int64_t budget) {
  options.memory_budget = budget;
  ASSIGN_OR_RETURN(const BuiltProgram built,
                   (DeviceCompiler{backend, options}.Compile(
                       graph, Dumper({}, /*verify=*/false))));
  return Trial{built.forecast.peak_bytes, built.forecast.recompute_seconds};
}

}  // namespace tarry
