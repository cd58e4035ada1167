#include "codegen/compiler.h"

#include <unistd.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "codegen/cache/kernel_cache.h"
#include "codegen/device_compiler.h"
#include "codegen/direct/builder.h"
#include "codegen/kernel/ir/size_history.h"
#include "codegen/program/dump.h"
#include "codegen/program/notes.h"
#include "codegen/target.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/invariants.h"
#include "passes/pipeline.h"
#include "passes/sharding/sharding.h"
#include "runtime/format/executable.h"
#include "support/environment.h"
#include "support/status.h"

namespace tarry {
namespace {

using ::mlir::func::FuncOp;

proto::Tensor TensorOf(mlir::Type type, const Sharding& sharding) {
  const auto shaped = llvm::cast<mlir::RankedTensorType>(type);
  return ToTensor(DTypeOf(shaped.getElementType()), shaped.getShape(),
                  sharding);
}

}  // namespace

std::unique_ptr<mlir::MLIRContext> Compiler::NewContext() {
  auto context = std::make_unique<mlir::MLIRContext>(
      mlir::MLIRContext::Threading::DISABLED);
  context->loadDialect<TarryDialect, mlir::func::FuncDialect>();
  return context;
}

struct Compiler::State {
  Dumper DumperOfNextGraph(const proto::Target& target) {
    return dumper.Within(absl::StrFormat("graph-%d-%04d", getpid(), graphs++),
                         &target);
  }

  // With `only_plans`, compiles for the first device alone, and no kernels.
  absl::StatusOr<Compilation> Compile(mlir::OwningOpRef<mlir::ModuleOp> module,
                                      const proto::Target& target,
                                      bool only_plans);

  absl::Status AddKernels(const KernelTable& kernels, Dumper& graph_dumper,
                          Compilation& compilation) {
    proto::Executable& executable = compilation.executable;
    // Dump the steps first, to help explain a kernel that fails to compile.
    for (const KernelSource& source : kernels.sources) {
      executable.add_kernels()->set_name(source.name);
    }
    RETURN_IF_ERROR(
        graph_dumper.Dump("steps.txt", [&] { return ListSteps(executable); }));
    ASSIGN_OR_RETURN(compilation.kernels_compiled,
                     kernel_cache.Prepare(kernels.sources));
    for (proto::Kernel& kernel : *executable.mutable_kernels()) {
      kernel.set_code(kernel_cache.CodeOf(kernel.name()));
    }
    return absl::OkStatus();
  }

  std::unique_ptr<mlir::MLIRContext> context = NewContext();
  int64_t graphs_in_context = 0;
  KernelCache kernel_cache;
  Dumper dumper;
  std::atomic<int64_t> graphs = 0;
  std::mutex sizes_mutex;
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

absl::StatusOr<Compilation> Compiler::State::Compile(
    mlir::OwningOpRef<mlir::ModuleOp> module, const proto::Target& target,
    bool only_plans) {
  const std::unique_ptr<Backend> backend = BackendFor(target);
  PassContext passes{PassOptionsFor(*backend)};
  Dumper graph_dumper = DumperOfNextGraph(target);
  FuncOp function = FunctionOf(*module);
  RETURN_IF_ERROR(graph_dumper.After("input", function));
  const int64_t primitives = std::ssize(function.front().getOperations()) - 1;
  const mlir::FunctionType signature = function.getFunctionType();
  const int scalars = static_cast<int>(
      llvm::count_if(llvm::seq(signature.getNumInputs()), [&](unsigned index) {
        return function.getArgAttr(index, kScalarAttr) != nullptr;
      }));

  RETURN_IF_ERROR(RunStage(Pass::kWholeGraph, function, passes, graph_dumper));
  // Hoisting only uses memory that is spare, so sharding takes no notice of it.
  const std::vector<bool> invariant = InvariantArguments(function);
  if (!invariant.empty()) SetInvariantArguments(function, {});
  const auto try_graph = [&](mlir::ModuleOp graph, int64_t budget) {
    return TryToCompile(*backend, passes, graph, budget);
  };
  ASSIGN_OR_RETURN(ShardingResult sharded,
                   Shard(std::move(module), passes, try_graph,
                         only_plans ? Range{0, 1} : LocalDevices(target)));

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
    const std::scoped_lock lock(sizes_mutex);
    if (!only_plans) sizes.Adapt(kernel, target.options().resized());
  };
  ASSIGN_OR_RETURN(DevicePrograms devices,
                   CompileDevices(sharded, invariant, *backend, passes, adapt,
                                  graph_dumper));
  for (const int64_t graph : sharded.graph_of_device)
    *executable.add_programs() = devices.built[graph].program;
  for (proto::Executable& derivation : devices.derivations)
    *executable.add_derivations() = std::move(derivation);
  compilation.forecast =
      std::move(devices.built[sharded.graph_of_device[0]].forecast);
  if (!only_plans)
    RETURN_IF_ERROR(AddKernels(devices.kernels, graph_dumper, compilation));
  Forecast& forecast = compilation.forecast;
  forecast.seconds = sharded.seconds + forecast.recompute_seconds;
  forecast.unlimited_seconds = sharded.unlimited_seconds;
  forecast.sent_bytes = sharded.sent_bytes;
  compilation.notes = std::move(sharded.notes);
  llvm::append_range(compilation.notes, devices.notes);
  compilation.notes.insert(
      compilation.notes.begin(),
      Summarize(primitives, executable.programs(0), passes.optimize));
  return compilation;
}

absl::StatusOr<Compilation> Compiler::Compile(
    mlir::OwningOpRef<mlir::ModuleOp> module, const proto::Target& target) {
  return state_->Compile(std::move(module), target, /*only_plans=*/false);
}

absl::StatusOr<Compilation> Compiler::Plan(
    mlir::OwningOpRef<mlir::ModuleOp> module, const proto::Target& target) {
  return state_->Compile(std::move(module), target, /*only_plans=*/true);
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
  RETURN_IF_ERROR(state_->AddKernels(kernels, dumper, compilation));
  compilation.notes = {
      Summarize(primitives, executable.programs(0), /*optimized=*/false)};
  return compilation;
}

}  // namespace tarry
