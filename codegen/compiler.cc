#include "codegen/compiler.h"

#include <unistd.h>

#include <optional>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "codegen/cache/kernel_cache.h"
#include "codegen/direct/builder.h"
#include "codegen/kernel/ir/size_history.h"
#include "codegen/program/dump.h"
#include "codegen/program/from_mlir.h"
#include "codegen/program/notes.h"
#include "codegen/target.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/pipeline.h"
#include "passes/recompute/rewrite.h"
#include "passes/sharding/sharding.h"
#include "runtime/format/executable.h"
#include "support/environment.h"
#include "support/status.h"

namespace tarry {
namespace {

using ::mlir::func::FuncOp;

// The distinct kernels of an executable.
struct KernelTable {
  int operator()(KernelSource source) {
    const auto [entry, added] =
        indices.try_emplace(source.name, sources.size());
    if (added) sources.push_back(std::move(source));
    return entry->second;
  }

  absl::flat_hash_map<std::string, int> indices;
  std::vector<KernelSource> sources;
};

// Runs the passes of `stage`, and adds what they report to `context`.
absl::Status RunStage(Pass::Stage stage, FuncOp function, PassContext& context,
                      Dumper& dumper) {
  return RunPasses(stage, function, context, [&](std::string_view pass) {
    return dumper.After(pass, function);
  });
}

// Compiles the graphs that sharding has left, one for each device.
struct DeviceCompiler {
  absl::StatusOr<proto::Program> Compile(FuncOp function,
                                         int64_t storable_bytes,
                                         Dumper dumper) {
    PassContext context{options};
    context.storable_bytes = storable_bytes;
    RETURN_IF_ERROR(dumper.After("shard", function));
    RETURN_IF_ERROR(RunStage(Pass::kEachDevice, function, context, dumper));
    notes = std::move(context.notes);
    if (options.optimize) llvm::append_range(notes, DescribeFusions(function));
    // Blocks of one value differ only in offsets, so they share kernels.
    const bool generic = !options.optimize || context.blocks > 1;
    ASSIGN_OR_RETURN(BuiltProgram built,
                     BuildProgram(function, backend, options, generic, adapt,
                                  kernels, dumper));
    built.program.set_dot_flops(context.dot_flops);
    forecast = built.forecast;
    return std::move(built.program);
  }

  // Large values that fit one by one may not fit together. The graph is then
  // compiled again, with a lower limit on the size of a stored value.
  absl::StatusOr<proto::Program> CompileToFit(mlir::ModuleOp graph,
                                              const Dumper& dumper) {
    constexpr int64_t kLimitDivisor = 8;
    const int64_t limit = backend.target().hardware().memory_bytes();
    if (limit == 0 || !HasExpansions(FunctionOf(graph)))
      return Compile(FunctionOf(graph), options.storable_bytes, dumper);
    const mlir::OwningOpRef<mlir::ModuleOp> copy = graph.clone();
    KernelTable earlier_kernels = kernels;
    ASSIGN_OR_RETURN(
        proto::Program program,
        Compile(FunctionOf(*copy), options.storable_bytes, dumper));
    if (program.arena_bytes() <= limit / 3 * 2) return program;
    kernels = std::move(earlier_kernels);
    return Compile(FunctionOf(graph), options.storable_bytes / kLimitDivisor,
                   dumper.Within("frugal"));
  }

  const Backend& backend;
  const PassOptions& options;
  FusionCode::Adapt adapt;
  KernelTable kernels;
  std::vector<std::string> notes;  // From the last device compiled.
  Forecast forecast;
};

proto::Tensor TensorOf(mlir::Type type, const Sharding& sharding) {
  const auto shaped = llvm::cast<mlir::RankedTensorType>(type);
  return ToTensor(DTypeOf(shaped.getElementType()), shaped.getShape(),
                  sharding);
}

std::unique_ptr<mlir::MLIRContext> NewContext() {
  auto context = std::make_unique<mlir::MLIRContext>(
      mlir::MLIRContext::Threading::DISABLED);
  context->loadDialect<TarryDialect, mlir::func::FuncDialect>();
  return context;
}

}  // namespace

struct Compiler::State {
  Dumper DumperOfNextGraph(const proto::Target& target) {
    return dumper.Within(absl::StrFormat("graph-%d-%04d", getpid(), graphs++),
                         &target);
  }

  absl::Status AddKernels(const KernelTable& kernels, Dumper& graph_dumper,
                          proto::Executable& executable) {
    // Dump the steps first, to help explain a kernel that fails to compile.
    for (const KernelSource& source : kernels.sources) {
      executable.add_kernels()->set_name(source.name);
    }
    RETURN_IF_ERROR(
        graph_dumper.Dump("steps.txt", [&] { return ListSteps(executable); }));
    RETURN_IF_ERROR(kernel_cache.Prepare(kernels.sources));
    for (proto::Kernel& kernel : *executable.mutable_kernels()) {
      kernel.set_code(kernel_cache.CodeOf(kernel.name()));
    }
    return absl::OkStatus();
  }

  std::unique_ptr<mlir::MLIRContext> context = NewContext();
  int64_t graphs_in_context = 0;
  KernelCache kernel_cache;
  Dumper dumper;
  int64_t graphs = 0;
  SizeHistory sizes;
  std::optional<direct::NestCache> nests;
};

Compiler::Compiler(const std::string& cache_dir, const std::string& dump_dir)
    : state_(new State{
          .kernel_cache = KernelCache(cache_dir, dump_dir),
          .dumper = Dumper(dump_dir, Variable("TARRY_VERIFY") == "1")}) {}

Compiler::~Compiler() = default;

mlir::MLIRContext& Compiler::context() { return *state_->context; }

void Compiler::RenewContextIfWorn() {
  constexpr int64_t kGraphsPerContext = 64;
  if (++state_->graphs_in_context < kGraphsPerContext) return;
  state_->context = NewContext();
  state_->graphs_in_context = 0;
}

int64_t Compiler::kernels_compiled() const {
  return state_->kernel_cache.compiled();
}

absl::StatusOr<Compilation> Compiler::Compile(
    mlir::OwningOpRef<mlir::ModuleOp> module, const proto::Target& target) {
  const std::unique_ptr<Backend> backend = BackendFor(target);
  PassContext context{PassOptionsFor(*backend)};
  Dumper dumper = state_->DumperOfNextGraph(target);
  FuncOp function = FunctionOf(*module);
  RETURN_IF_ERROR(dumper.After("input", function));
  const int64_t primitives = std::ssize(function.front().getOperations()) - 1;
  const mlir::FunctionType signature = function.getFunctionType();
  const int scalars = static_cast<int>(
      llvm::count_if(llvm::seq(signature.getNumInputs()), [&](unsigned index) {
        return function.getArgAttr(index, kScalarAttr) != nullptr;
      }));

  RETURN_IF_ERROR(RunStage(Pass::kWholeGraph, function, context, dumper));
  ShardingResult sharded = Shard(std::move(module), context);

  Compilation compilation;
  proto::Executable& executable = compilation.executable;
  *executable.mutable_target() = target;
  executable.set_scalar_count(scalars);
  for (auto [type, sharding] :
       llvm::zip(signature.getInputs().drop_back(scalars), sharded.arguments)) {
    *executable.add_parameters() = TensorOf(type, sharding);
  }
  for (auto [type, sharding] :
       llvm::zip(signature.getResults(), sharded.results)) {
    *executable.add_results() = TensorOf(type, sharding);
  }

  const auto adapt = [&](Kernel& kernel) {
    state_->sizes.Adapt(kernel, target.options().resized());
  };
  DeviceCompiler devices{*backend, context, adapt};
  // Devices with equal graphs share the program of the first of them.
  for (auto [device, graph] : llvm::enumerate(sharded.graph_of_device)) {
    const int first =
        static_cast<int>(PositionOf(graph, sharded.graph_of_device));
    proto::Program& program = *executable.add_programs();
    if (std::cmp_less(first, device)) {
      program = executable.programs(first);
      continue;
    }
    ASSIGN_OR_RETURN(
        program,
        devices.CompileToFit(*sharded.graphs[graph],
                             dumper.Within(absl::StrCat("device-", device))));
    if (device == 0) compilation.forecast = devices.forecast;
  }
  RETURN_IF_ERROR(state_->AddKernels(devices.kernels, dumper, executable));
  compilation.notes = std::move(sharded.notes);
  llvm::append_range(compilation.notes, devices.notes);
  compilation.notes.insert(
      compilation.notes.begin(),
      Summarize(primitives, executable.programs(0), context.optimize));
  return compilation;
}

absl::StatusOr<Compilation> Compiler::Plan(
    mlir::OwningOpRef<mlir::ModuleOp> module, const proto::Target& target) {
  return Compile(std::move(module), target);
}

direct::Builder Compiler::StartDirectly(const proto::Target& target) {
  std::optional<direct::NestCache>& nests = state_->nests;
  if (!nests || nests->backend().target().SerializeAsString() !=
                    target.SerializeAsString()) {
    nests.emplace(BackendFor(target));
  }
  return direct::Builder(*nests);
}

absl::StatusOr<Compilation> Compiler::Compile(direct::Builder builder,
                                              mlir::ModuleOp graph) {
  Dumper dumper = state_->DumperOfNextGraph(builder.target());
  if (graph) RETURN_IF_ERROR(dumper.After("input", FunctionOf(graph)));
  const int64_t primitives = builder.primitives();
  KernelTable kernels;
  Compilation compilation;
  proto::Executable& executable = compilation.executable;
  ASSIGN_OR_RETURN(executable, std::move(builder).Finish(kernels));
  RETURN_IF_ERROR(state_->AddKernels(kernels, dumper, executable));
  compilation.notes = {
      Summarize(primitives, executable.programs(0), /*optimized=*/false)};
  return compilation;
}

}  // namespace tarry
