#include "frontend/compile/plan_compiler.h"

#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "codegen/compiler.h"
#include "frontend/compile/direct.h"
#include "frontend/compile/optimize_policy.h"
#include "frontend/compile/to_mlir.h"
#include "frontend/diagnostics/memory_use.h"
#include "frontend/diagnostics/profile.h"
#include "ir/graph.h"
#include "passes/analysis/invariants.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

using Module = mlir::OwningOpRef<mlir::ModuleOp>;

double SecondsSince(int64_t nanoseconds) {
  return static_cast<double>(runtime::NowNanoseconds() - nanoseconds) / 1e9;
}

std::string Describe(const Graph& graph, const PlanRequest& request) {
  const std::string& line = request.site.source_line;
  return absl::StrCat(
      request.plan.optimized ? "compiling and optimising " : "compiling ",
      Counted(std::ssize(graph.nodes), "operation"), line.empty() ? "" : " at ",
      line);
}

absl::StatusOr<Module> ModuleOf(const Graph& graph, const PlanRequest& request,
                                mlir::MLIRContext& context) {
  const Placements& placements = request.placements;
  ASSIGN_OR_RETURN(Module module, BuildModule(graph, placements.arguments,
                                              request.constant_offsets, context,
                                              placements.results));
  MarkSplittable(*module, request.plan.splittable);
  if (!request.invariant.empty())
    SetInvariantArguments(FunctionOf(*module), request.invariant);
  return module;
}

proto::Target TargetWithOptions(const PlanRequest& request) {
  proto::Target target = request.target;
  *target.mutable_options() = request.options;
  return target;
}

}  // namespace

struct PlanCompiler::Task {
  void Run(Compiler& compiler) {
    const int64_t start = runtime::NowNanoseconds();
    compilation = module.ok() ? compiler.Compile(*std::move(module),
                                                 TargetWithOptions(request))
                              : module.status();
    context.reset();
    seconds = SecondsSince(start);
    has_ended = true;
  }

  PlanRequest request;
  // Its own, since a context serves one thread at a time.
  std::unique_ptr<mlir::MLIRContext> context = Compiler::NewContext();
  absl::StatusOr<Module> module;
  absl::StatusOr<Compilation> compilation;
  double seconds = 0;
  std::atomic<bool> has_ended = false;
};

PlanCompiler::PlanCompiler(const Settings& settings, Journal& journal)
    : settings_(settings), journal_(journal) {}

PlanCompiler::~PlanCompiler() = default;

Compiler& PlanCompiler::compiler() {
  if (!compiler_) {
    compiler_ =
        std::make_unique<Compiler>(settings_.cache_dir, settings_.dump_dir);
  }
  return *compiler_;
}

int64_t PlanCompiler::kernels_compiled() const {
  return compiler_ ? compiler_->kernels_compiled() : 0;
}

absl::StatusOr<PlanPtr> PlanCompiler::Compile(Session& session,
                                              runtime::Client& client,
                                              const Graph& graph,
                                              PlanRequest request) {
  session.AllowBlocking();
  session.ShowProgress(Describe(graph, request));
  const absl::Cleanup end_progress = [&] { session.ShowProgress(""); };
  const int64_t start = runtime::NowNanoseconds();
  const Profile::Range range(session.profile().get(), "tarry::compile");
  ++graphs_compiled_;
  ASSIGN_OR_RETURN(Compilation compilation, Lower(graph, request));
  ASSIGN_OR_RETURN(PlanPtr plan,
                   Load(client, graph, request, std::move(compilation)));
  request.record.seconds = SecondsSince(start);
  if (session.profile())
    session.profile()->NoteCompilation(start, request.site, request.record);
  journal_.NoteCompilation(request.site, request.record);
  return plan;
}

absl::StatusOr<Compilation> PlanCompiler::Lower(const Graph& graph,
                                                const PlanRequest& request) {
  // The direct path stores every value, and splits nothing.
  direct::Builder builder = compiler().StartDirectly(request.target);
  const bool is_direct =
      !request.plan.optimized && request.plan.budget == 0 &&
      !graph.deterministic && !graph.padding &&
      MeshOf(request.target).size() == 1 && !graph.cost.expands &&
      graph.cost.largest_bytes < OptimizePolicy::kLargeValueBytes &&
      BuildDirectly(graph, builder);
  Module module;
  if (!is_direct || !settings_.dump_dir.empty()) {
    compiler().RenewContextIfWorn();
    ASSIGN_OR_RETURN(module, ModuleOf(graph, request, compiler().context()));
  }
  return is_direct ? compiler().Compile(std::move(builder), *module)
                   : compiler().Compile(std::move(module),
                                        TargetWithOptions(request));
}

std::shared_ptr<PlanCompiler::Task> PlanCompiler::Start(const Graph& graph,
                                                        PlanRequest request) {
  const int64_t start = runtime::NowNanoseconds();
  auto task = std::make_shared<Task>(std::move(request));
  task->module = ModuleOf(graph, task->request, *task->context);
  task->request.record.seconds = SecondsSince(start);
  ++graphs_compiled_;
  ++unfinished_tasks_;
  queue_.Push([this, &compiler = compiler(), weak = std::weak_ptr(task)] {
    if (const std::shared_ptr<Task> wanted = weak.lock()) wanted->Run(compiler);
    --unfinished_tasks_;
  });
  return task;
}

bool PlanCompiler::HasEnded(const Task& task) { return task.has_ended; }

absl::StatusOr<PlanPtr> PlanCompiler::Finish(runtime::Client& client,
                                             const Graph& graph, Task& task) {
  const int64_t start = runtime::NowNanoseconds();
  PlanRequest& request = task.request;
  ASSIGN_OR_RETURN(Compilation compilation, std::move(task.compilation));
  ASSIGN_OR_RETURN(PlanPtr plan,
                   Load(client, graph, request, std::move(compilation)));
  // The record has only the time for which the program waited.
  request.record.seconds += SecondsSince(start);
  std::vector<std::string>& notes = request.record.notes;
  notes.insert(notes.begin(),
               absl::StrFormat("It was optimised in the background, in %.2f s.",
                               task.seconds));
  journal_.NoteCompilation(request.site, request.record);
  return plan;
}

std::shared_ptr<runtime::Event> PlanCompiler::AfterTasks() {
  auto latch = std::make_shared<runtime::Latch<>>();
  unfinished_tasks_ == 0 ? latch->End() : queue_.Push([=] { latch->End(); });
  return latch;
}

absl::StatusOr<PlanPtr> PlanCompiler::Load(runtime::Client& client,
                                           const Graph& graph,
                                           PlanRequest& request,
                                           Compilation compilation) {
  auto plan = std::make_shared<Plan>(std::move(request.plan));
  for (const proto::Program& program : compilation.executable.programs()) {
    plan->steps += program.steps_size();
  }
  plan->forecast = std::move(compilation.forecast);
  plan->settled = plan->arrived;
  for (int i = 0; i < std::ssize(plan->splittable); ++i) {
    if (plan->splittable[i])
      plan->settled[i] = ShardingOf(compilation.executable.parameters(i));
  }
  ASSIGN_OR_RETURN(plan->executable,
                   client.Load(std::move(compilation.executable)));
  CompilationRecord& record = request.record;
  record.kernels_compiled = compilation.kernels_compiled;
  record.operations = std::ssize(graph.nodes);
  record.notes.insert(record.notes.begin(), compilation.notes.begin(),
                      compilation.notes.end());
  Annotate(record, MemoryUseOf(graph, plan->forecast, plan->other_bytes,
                               plan->limit_bytes));
  return plan;
}

}  // namespace tarry::frontend
