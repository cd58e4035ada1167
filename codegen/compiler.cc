#include "codegen/compiler.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "codegen/direct/builder.h"
#include "codegen/kernel/fusion_code.h"
#include "codegen/kernel/size_history.h"
#include "codegen/kernel_cache.h"
#include "codegen/notes.h"
#include "codegen/program.h"
#include "codegen/trace.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "ir/iteration_space.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/attention.h"
#include "passes/collisions.h"
#include "passes/expand.h"
#include "passes/fusion/fusion.h"
#include "passes/half_products.h"
#include "passes/implicit/blocks.h"
#include "passes/implicit/report.h"
#include "passes/implicit/rewrite.h"
#include "passes/layout.h"
#include "passes/libraries.h"
#include "passes/sharding/sharding.h"
#include "passes/simplify.h"
#include "support/recompute.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry {
namespace {

using ::mlir::func::FuncOp;

FuncOp FunctionOf(mlir::ModuleOp module) {
  return *module.getOps<FuncOp>().begin();
}

// Later stages multiply sizes freely.
absl::Status CheckSize(mlir::Value value) {
  constexpr int64_t kMaxBytes = int64_t{1} << 60;
  int64_t bytes = BytesOf(ElementOf(value));
  for (int64_t size : ShapeOf(value)) {
    if (llvm::MulOverflow(bytes, std::max<int64_t>(size, 1), bytes) ||
        bytes > kMaxBytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("out of memory: a tensor of sizes [",
                       absl::StrJoin(ShapeOf(value), ", "), "] is too large"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSizes(FuncOp function) {
  for (mlir::Value value : function.getArguments()) {
    RETURN_IF_ERROR(CheckSize(value));
  }
  for (mlir::Operation& op : function.front()) {
    for (mlir::Value value : op.getResults()) RETURN_IF_ERROR(CheckSize(value));
  }
  return absl::OkStatus();
}

int64_t CountDotFlops(FuncOp function) {
  int64_t total = 0;
  for (mlir::Operation& op : function.front()) {
    if (llvm::AddOverflow(total, DotFlops(&op), total)) return INT64_MAX;
  }
  return total;
}

// Typical rates, for plans that must not depend on a measurement.
DeviceSpeeds NominalSpeeds(const proto::Target& target) {
  if (target.kind() == proto::Target::CUDA) {
    return {
        .flops_per_second = 3e13,
        .memory_bytes_per_second = 1.5e12,
        .collective_bytes_per_second = target.process_count() > 1 ? 2e10 : 1e11,
        .tf32_flops_per_second = 1.5e14,
        .f16_flops_per_second = 3e14,
        .bf16_flops_per_second = 3e14,
        .f64_flops_per_second = 1e13};
  }
  if (target.process_count() <= 1) return {};
  return {.collective_bytes_per_second = 1e9,
          .collective_latency_seconds = 2e-4};
}

DeviceSpeeds SpeedsOf(const proto::Target& target) {
  const proto::Speeds& from = target.speeds();
  if (target.deterministic() && from.measured()) return NominalSpeeds(target);
  const auto take = [](double given, double& speed) {
    if (given > 0) speed = given;
  };
  DeviceSpeeds to;
  take(from.flops_per_second(), to.flops_per_second);
  take(from.memory_bytes_per_second(), to.memory_bytes_per_second);
  take(from.collective_bytes_per_second(), to.collective_bytes_per_second);
  take(from.collective_latency_seconds(), to.collective_latency_seconds);
  take(from.tf32_flops_per_second(), to.tf32_flops_per_second);
  take(from.f16_flops_per_second(), to.f16_flops_per_second);
  take(from.bf16_flops_per_second(), to.bf16_flops_per_second);
  take(from.f64_flops_per_second(), to.f64_flops_per_second);
  return to;
}

ShardingOptions ShardingOptionsFor(const CompileOptions& options) {
  ShardingOptions sharding{.device_count = options.target.device_count()};
  sharding.atomics = options.target.kind() == proto::Target::CUDA &&
                     !options.target.deterministic();
  sharding.whole_uploads = options.target.deterministic();
  sharding.whole_results = options.whole_results;
  sharding.mixed_devices = options.target.mixed();
  sharding.process_index = options.target.process_index();
  sharding.process_count = std::max(options.target.process_count(), 1);
  if (options.sharding == Policy::kAlways) {
    sharding.policy = ShardingPolicy::kAlways;
  } else if (options.sharding == Policy::kNever) {
    sharding.policy = ShardingPolicy::kNever;
  }
  sharding.storable_bytes = StorableBytes(options.target.memory_bytes());
  sharding.speeds = SpeedsOf(options.target);
  return sharding;
}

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
  std::function<void(Kernel&)> adapt;  // As in `FusionCode::Lower`.
};

absl::StatusOr<proto::Program> CompileLocal(
    FuncOp function, const CompileOptions& options, int64_t storable_bytes,
    KernelTable& kernels, std::vector<std::string>& notes, Trace trace) {
  const proto::Target& target = options.target;
  const bool gpu = target.kind() == proto::Target::CUDA;
  const auto elements = [&](const auto& dtypes) {
    return llvm::map_to_vector(dtypes, [&](int dtype) {
      return ToElement(static_cast<proto::DType>(dtype), function.getContext());
    });
  };

  RETURN_IF_ERROR(trace.After("shard", function));
  if (target.device_count() > 1) Simplify(function);
  RETURN_IF_ERROR(trace.After("simplify", function));
  const int64_t dot_flops = CountDotFlops(function);
  ExpandAttention(function, gpu, target.fused_attention());
  ExpandContractions(
      function, {.matmul_dtypes = elements(target.matmul_dtypes()),
                 .convolution_dtypes = elements(target.convolution_dtypes()),
                 .optimize = options.optimize,
                 .storable_bytes = storable_bytes});
  RETURN_IF_ERROR(CheckSizes(function));
  RETURN_IF_ERROR(trace.After("expand", function));
  AssignLayouts(function, gpu);
  RETURN_IF_ERROR(trace.After("layout", function));
  const int64_t blocks = WorkInBlocks(function, storable_bytes);
  if (blocks > 0) RETURN_IF_ERROR(trace.After("blocks", function));
  if (blocks > 1) {
    notes = {
        absl::StrFormat("A value that needs a library is not worth storing, or "
                        "is over %s, so each "
                        "reader makes it anew in up to %d blocks.",
                        InBytes(static_cast<double>(storable_bytes)), blocks)};
  } else {
    notes = DescribeImplicitValues(function, storable_bytes);
  }
  if (gpu && (target.device_count() > 1 || target.deterministic())) {
    ResolveCollisions(function);
  }
  if (options.optimize && target.matmul_bias()) {
    AbsorbBiases(function, elements(target.matmul_dtypes()));
  }
  NarrowDotOperands(function, elements(target.matmul_dtypes()));
  if (options.optimize && target.tunes()) {
    MarkTunable(function, /*alone=*/target.device_count() == 1);
  }
  FuseAttention(function, gpu);
  Fuse(function, {.optimize = options.optimize,
                  .gpu = gpu,
                  .storable_bytes = storable_bytes});
  RETURN_IF_ERROR(trace.After("fuse", function));
  if (options.optimize) llvm::append_range(notes, DescribeFusions(function));

  // Blocks differ only in their offsets, so they can share generic kernels.
  const bool generic = !options.optimize || blocks > 1;
  ASSIGN_OR_RETURN(
      proto::Program program,
      BuildProgram(function, target, generic, kernels.adapt, kernels, trace));
  program.set_dot_flops(dot_flops);
  return program;
}

// Large values that fit one by one may not fit together. Then fewer are stored.
absl::StatusOr<proto::Program> CompileToFit(mlir::ModuleOp module,
                                            const CompileOptions& options,
                                            KernelTable& kernels,
                                            std::vector<std::string>& notes,
                                            const Trace& trace) {
  constexpr int64_t kFrugality = 8;
  const int64_t limit = options.target.memory_bytes();
  const int64_t storable_bytes = StorableBytes(limit);
  if (limit == 0 || !HasExpansions(FunctionOf(module))) {
    return CompileLocal(FunctionOf(module), options, storable_bytes, kernels,
                        notes, trace);
  }
  const mlir::OwningOpRef<mlir::ModuleOp> copy = module.clone();
  KernelTable more_kernels = kernels;
  ASSIGN_OR_RETURN(proto::Program program,
                   CompileLocal(FunctionOf(*copy), options, storable_bytes,
                                more_kernels, notes, trace));
  if (program.arena_bytes() > limit / 3 * 2) {
    return CompileLocal(FunctionOf(module), options,
                        storable_bytes / kFrugality, kernels, notes,
                        trace.Within("frugal"));
  }
  kernels = std::move(more_kernels);
  return program;
}

bool VerificationRequested() {
  const char* value = std::getenv("TARRY_VERIFY");
  return value != nullptr && std::string_view(value) == "1";
}

std::unique_ptr<mlir::MLIRContext> NewContext() {
  auto context = std::make_unique<mlir::MLIRContext>(
      mlir::MLIRContext::Threading::DISABLED);
  context->loadDialect<TarryDialect, mlir::func::FuncDialect>();
  return context;
}

}  // namespace

struct Compiler::State {
  Trace TraceNextGraph() {
    return trace.Within(absl::StrFormat("graph-%d-%04d", getpid(), graphs++));
  }

  absl::Status AddKernels(const KernelTable& kernels, Trace& graph_trace,
                          proto::Executable& executable) {
    // The listing comes first, to explain a kernel that fails to compile.
    for (const KernelSource& source : kernels.sources) {
      executable.add_kernels()->set_name(source.name);
    }
    RETURN_IF_ERROR(
        graph_trace.Dump("steps.txt", [&] { return ListSteps(executable); }));
    RETURN_IF_ERROR(kernel_cache.Prepare(kernels.sources));
    for (proto::Kernel& kernel : *executable.mutable_kernels()) {
      kernel.set_code(kernel_cache.CodeOf(kernel.name()));
    }
    return absl::OkStatus();
  }

  std::unique_ptr<mlir::MLIRContext> context = NewContext();
  int64_t graphs_in_context = 0;
  KernelCache kernel_cache;
  Trace trace;
  int64_t graphs = 0;
  SizeHistory sizes;
  std::optional<direct::NestCache> nests;
};

Compiler::Compiler(const std::string& cache_dir, const std::string& dump_dir)
    : state_(new State{.kernel_cache = KernelCache(cache_dir, dump_dir),
                       .trace = Trace(dump_dir, VerificationRequested())}) {}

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
    mlir::OwningOpRef<mlir::ModuleOp> module, const CompileOptions& options) {
  Trace trace = state_->TraceNextGraph();
  FuncOp function = FunctionOf(*module);
  RETURN_IF_ERROR(CheckSizes(function));
  RETURN_IF_ERROR(trace.After("input", function));
  const int64_t primitives = std::ssize(function.front().getOperations()) - 1;
  const mlir::FunctionType signature = function.getFunctionType();
  const int scalars = static_cast<int>(
      llvm::count_if(llvm::seq(signature.getNumInputs()), [&](unsigned index) {
        return function.getArgAttr(index, kScalarAttr) != nullptr;
      }));

  Simplify(function);
  RETURN_IF_ERROR(trace.After("simplify", function));
  if (HasExpansions(function)) {
    KeepImplicit(function);
    RETURN_IF_ERROR(trace.After("implicit", function));
  }
  ShardingResult sharded =
      Shard(std::move(module), ShardingOptionsFor(options));

  Compilation compilation;
  proto::Executable& executable = compilation.executable;
  *executable.mutable_target() = options.target;
  executable.set_scalar_count(scalars);
  for (auto [type, placement] :
       llvm::zip(signature.getInputs().drop_back(scalars), sharded.arguments)) {
    *executable.add_parameters() = ToTensor(type, placement);
  }
  for (auto [type, placement] :
       llvm::zip(signature.getResults(), sharded.results)) {
    *executable.add_results() = ToTensor(type, placement);
  }

  // Devices with equal graphs share the program of the first of them.
  KernelTable kernels{.adapt = [&](Kernel& kernel) {
    state_->sizes.Adapt(kernel, options.resized);
  }};
  std::vector<std::string> device_notes;  // One device speaks for all.
  for (auto [device, graph] : llvm::enumerate(sharded.graph_of_device)) {
    const int first =
        static_cast<int>(llvm::find(sharded.graph_of_device, graph) -
                         sharded.graph_of_device.begin());
    proto::Program& program = *executable.add_programs();
    if (std::cmp_less(first, device)) {
      program = executable.programs(first);
      continue;
    }
    FuncOp local = FunctionOf(*sharded.graphs[graph]);
    for (auto [index, placement] : llvm::enumerate(sharded.arguments)) {
      if (placement.whole() || !options.target.tunes()) continue;
      local.setArgAttr(index, kOwnAttr, mlir::UnitAttr::get(&context()));
    }
    ASSIGN_OR_RETURN(
        program,
        CompileToFit(*sharded.graphs[graph], options, kernels, device_notes,
                     trace.Within(absl::StrCat("device-", device))));
  }

  RETURN_IF_ERROR(state_->AddKernels(kernels, trace, executable));

  compilation.notes = std::move(sharded.notes);
  llvm::append_range(compilation.notes, device_notes);
  compilation.notes.insert(
      compilation.notes.begin(),
      Summarize(primitives, executable.programs(0), options.optimize));
  return compilation;
}

direct::Builder Compiler::StartDirectly(const proto::Target& target) {
  std::optional<direct::NestCache>& nests = state_->nests;
  if (!nests ||
      nests->target().SerializeAsString() != target.SerializeAsString()) {
    nests.emplace(target);
  }
  return direct::Builder(*nests);
}

absl::StatusOr<Compilation> Compiler::Compile(direct::Builder builder,
                                              mlir::ModuleOp graph) {
  Trace trace = state_->TraceNextGraph();
  if (graph) RETURN_IF_ERROR(trace.After("input", FunctionOf(graph)));
  const int64_t primitives = builder.primitives();
  KernelTable kernels;
  Compilation compilation;
  proto::Executable& executable = compilation.executable;
  ASSIGN_OR_RETURN(executable, std::move(builder).Finish(kernels));
  RETURN_IF_ERROR(state_->AddKernels(kernels, trace, executable));
  compilation.notes = {
      Summarize(primitives, executable.programs(0), /*optimized=*/false)};
  return compilation;
}

}  // namespace tarry
