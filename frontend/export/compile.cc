#include "frontend/export/compile.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "codegen/compiler.h"
#include "frontend/compile/settings.h"
#include "frontend/compile/to_mlir.h"
#include "frontend/planning/shortage.h"
#include "frontend/planning/what_if.h"
#include "frontend/record/strided_layout.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "ir/parse.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/invariants.h"
#include "runtime/format/executable.h"
#include "runtime/format/file.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

using ::mlir::func::FuncOp;

// The state that counts runs, in a model that draws random numbers.
constexpr std::string_view kRandomCount = "random_count";

absl::StatusOr<Compilation> Compile(Compiler& compiler,
                                    mlir::OwningOpRef<mlir::ModuleOp> module,
                                    const Settings& settings,
                                    proto::Target target,
                                    bool deterministic = false) {
  // The user chose the number of devices, and their speeds cannot be measured
  // on this host.
  proto::Options& options = *target.mutable_options();
  options.set_sharding(settings.sharding == proto::Options::NEVER
                           ? proto::Options::NEVER
                           : proto::Options::ALWAYS);
  options.set_deterministic(deterministic);
  if (options.memory_budget() > 0)
    options.set_memory_budget(BudgetOn(target, /*other_bytes=*/0));
  return compiler.Compile(std::move(module), target);
}

bool Overflows(const Compilation& compilation, const proto::Target& target) {
  return target.options().memory_budget() > 0 &&
         compilation.forecast.peak_bytes > target.hardware().memory_bytes();
}

proto::Executable Stored(proto::Executable executable) {
  // Nothing reads it from a file, and earlier releases would refuse it.
  executable.mutable_target()->mutable_options()->clear_memory_budget();
  return executable;
}

// Fills in the parts of the manifest that are the same for a captured call and
// for MLIR text.
proto::Model ModelOf(Compilation compilation, const Destination& destination) {
  proto::Model model;
  *model.mutable_executable() = Stored(std::move(compilation.executable));
  model.mutable_notes()->Add(compilation.notes.begin(),
                             compilation.notes.end());
  model.set_structure(destination.structure);
  return model;
}

void SetPort(proto::Port& port, std::string_view name, size_t index) {
  port.set_name(name);
  port.set_index(static_cast<int32_t>(index));
}

mlir::Value Constant(mlir::Type type, uint64_t bits, mlir::OpBuilder& b) {
  return b.create<ConstantOp>(
      b.getUnknownLoc(), type,
      llvm::cast<mlir::TypedAttr>(ElementAttr(
          Element{bits}, llvm::cast<mlir::ShapedType>(type).getElementType())));
}

mlir::Value Apply(ScalarFunction function, mlir::Value x, int64_t y,
                  mlir::OpBuilder& b) {
  return b.create<MapOp>(b.getUnknownLoc(), x.getType(), function,
                         mlir::ValueRange{x, Constant(x.getType(), y, b)});
}

// Turns the scalars of `graph` into constants, except those that vary within
// `range`. `moves` says how much each scalar grows with each run. If any grows,
// the function gains a count of runs as its last tensor argument and result.
void FixScalars(FuncOp function, const Graph& graph,
                std::span<const int64_t> moves, const ShapeRange* range) {
  mlir::Block& body = function.front();
  mlir::Operation& results = *body.getTerminator();
  auto b = mlir::OpBuilder::atBlockBegin(&body);
  unsigned first = graph.arguments.size();
  mlir::Value count;
  if (std::ranges::count(moves, 0) != std::ssize(moves)) {
    const auto type = mlir::RankedTensorType::get({}, b.getI64Type());
    (void)function.insertArgument(
        first, type,
        b.getDictionaryAttr(
            b.getNamedAttr(kShardingAttr, ToAttr(b.getContext(), Sharding()))),
        b.getUnknownLoc());
    (void)function.insertResult(results.getNumOperands(), type,
                                b.getDictionaryAttr(b.getNamedAttr(
                                    kDonorAttr, b.getI64IntegerAttr(first))));
    count = body.getArgument(first++);
    results.insertOperands(results.getNumOperands(),
                           Apply(ScalarFunction::kAdd, count, 1, b));
  }
  llvm::BitVector fixed(body.getNumArguments());
  for (const auto& [i, bits, move] : llvm::enumerate(graph.scalars, moves)) {
    if (range != nullptr && range->Varies(i)) continue;
    mlir::Value scalar = body.getArgument(first + i);
    scalar.replaceAllUsesWith(
        move == 0 ? Constant(scalar.getType(), bits, b)
                  : Apply(ScalarFunction::kAdd,
                          Apply(ScalarFunction::kMul, count, move, b),
                          static_cast<int64_t>(bits), b));
    fixed.set(first + i);
  }
  (void)function.eraseArguments(fixed);
}

// State must have the same sharding after a run as before it. Only a hint
// could change that sharding.
void KeepStateWhole(FuncOp function, size_t output_count) {
  if (function.getOps<PlaceOp>().empty()) return;
  mlir::Operation* results = function.front().getTerminator();
  mlir::OpBuilder b(results);
  for (mlir::OpOperand& next :
       results->getOpOperands().drop_front(output_count)) {
    next.set(b.create<PlaceOp>(b.getUnknownLoc(), next.get().getType(),
                               next.get(), Split::kNone));
  }
}

// Which arguments are neither inputs nor state that each run updates.
std::vector<bool> ConstantWeightsOf(const CapturedGraph& captured) {
  std::vector<bool> flags;
  flags.reserve(captured.arguments.size());
  for (const CapturedArgument& argument : captured.arguments)
    flags.push_back(argument.input < 0);
  for (const Graph::Result& result : captured.graph.results) {
    if (result.donor >= 0) flags[result.donor] = false;
  }
  return flags;
}

bool StateStaysInPlace(const Graph& graph,
                       const proto::Executable& executable) {
  return llvm::all_of(llvm::enumerate(graph.results), [&](const auto& result) {
    const int32_t donor = result.value().donor;
    return donor < 0 ||
           ShardingOf(executable.parameters(donor)) ==
               ShardingOf(executable.results(static_cast<int>(result.index())));
  });
}

absl::Status ExplainOverflow(const Graph& graph, Forecast forecast,
                             const proto::Target& target) {
  // The graph does not have the count of runs.
  std::erase_if(forecast.held, [&](const HeldTensor& tensor) {
    return tensor.place == HeldTensor::kResult &&
           tensor.index >= std::ssize(graph.results);
  });
  return ExplainShortage({graph, forecast, 0, target.hardware().memory_bytes()},
                         absl::ResourceExhaustedError("out of memory"), {},
                         &target);
}

void AddVariable(proto::Model& model, const NamedView& view) {
  proto::Variable& variable = *model.add_variables();
  variable.set_name(view.name);
  variable.set_weight(model.weights_size() - 1);
  variable.set_dtype(view.type.dtype);
  variable.mutable_sizes()->Add(view.type.sizes.begin(), view.type.sizes.end());
  variable.mutable_strides()->Add(view.strides.begin(), view.strides.end());
  variable.set_offset(view.offset);
}

// Adds a weight, and a variable for each of its names. State without a name
// gets one, so that it can be read out.
void AddWeight(proto::Model& model, int parameter, std::optional<int> next,
               const Type& type, std::span<const NamedView> names) {
  proto::Weight& weight = *model.add_weights();
  weight.set_parameter(parameter);
  if (next) weight.set_next(*next);
  const int64_t bytes = BytesOf(type);
  for (const NamedView& view : names) {
    const auto bounds =
        StridedLayout{view.type.sizes, view.strides, view.offset}.Bounds();
    if (bounds->second * BytesOf(view.type.dtype) <= bytes) {
      AddVariable(model, view);
    }
  }
  if (next && names.empty()) {
    AddVariable(model, {absl::StrCat("state.", parameter), type,
                        DenseStrides<Sizes>(type.sizes)});
  }
}

void DescribeArguments(const CapturedGraph& captured, proto::Model& model) {
  const auto& results = captured.graph.results;
  for (size_t i = 0; i < captured.inputs.size(); ++i) model.add_inputs();
  for (int i = 0; i < std::ssize(captured.arguments); ++i) {
    const CapturedArgument& source = captured.arguments[i];
    if (source.input >= 0) {
      SetPort(*model.mutable_inputs(source.input),
              captured.inputs[source.input], i);
      continue;
    }
    std::optional<int> next;
    const auto result = std::ranges::find(results, i, &Graph::Result::donor);
    if (result != results.end()) next = result - results.begin();
    // A value that was read back is a constant in the file, so its weight must
    // not be settable.
    AddWeight(
        model, i, next, source.value->type,
        std::span(source.names)
            .first(source.read_back_at.empty() ? source.names.size() : 0));
  }
  const int count = static_cast<int>(captured.arguments.size());
  if (model.executable().parameters_size() > count) {
    const Type type = {proto::I64};
    AddWeight(model, count, results.size(), type,
              {{NamedView{std::string(kRandomCount), type}}});
  }
}

// Adds each check's op to its message, since a check's origin is an index into
// a graph that the file does not hold.
void LocateChecks(const CapturedGraph& captured,
                  proto::Executable& executable) {
  for (proto::Program& program : *executable.mutable_programs()) {
    for (proto::Check& check : *program.mutable_checks()) {
      const TapeNode& node = *captured.graph.nodes[check.origin()];
      absl::StrAppend(check.mutable_message(), " (in ",
                      captured.tape.Describe(node), ")");
    }
  }
  for (proto::Executable& derivation : *executable.mutable_derivations())
    LocateChecks(captured, derivation);
}

// Compiles a captured call, for its own sizes or for each bucket of a range.
class CallCompiler {
 public:
  CallCompiler(const CapturedGraph& call, std::vector<int64_t> moves,
               const ShapeRange* range, const Settings& settings,
               const proto::Target& target)
      : call_(call),
        moves_(std::move(moves)),
        range_(range),
        settings_(settings),
        target_(target),
        compiler_(settings.cache_dir, settings.dump_dir) {}

  // `bucket` is empty if there is no range.
  absl::StatusOr<Compilation> Run(const runtime::Extents& bucket) {
    const bool may_split_state = range_ == nullptr &&
                                 target_.options().memory_budget() > 0 &&
                                 MeshOf(target_).size() > 1;
    ASSIGN_OR_RETURN(Compilation compilation, Try(bucket, may_split_state));
    if (may_split_state &&
        !StateStaysInPlace(call_.graph, compilation.executable)) {
      ASSIGN_OR_RETURN(compilation, Try(bucket, /*may_split_state=*/false));
    }
    if (Overflows(compilation, target_))
      return ExplainOverflow(call_.graph, std::move(compilation.forecast),
                             target_);
    LocateChecks(call_, compilation.executable);
    return compilation;
  }

 private:
  absl::StatusOr<Compilation> Try(const runtime::Extents& bucket,
                                  bool may_split_state) {
    const Graph& graph = call_.graph;
    // The buckets share the weights, and only a replicated array can be padded.
    const auto whole =
        range_ != nullptr ? std::optional(Sharding()) : std::nullopt;
    std::vector shardings(graph.arguments.size(), whole);
    for (const Graph::Result& result : graph.results) {
      if (result.donor >= 0 && !may_split_state)
        shardings[result.donor] = Sharding();
    }
    auto module = BuildModule(
        range_ != nullptr ? range_->GraphFor(bucket) : graph, shardings, {},
        compiler_.context(), std::vector(graph.results.size(), whole));
    if (absl::IsUnimplemented(module.status()))
      return Refusal("", absl::StrCat("its shapes must be fixed: ",
                                      module.status().message()));
    RETURN_IF_ERROR(module.status());
    const FuncOp function = FunctionOf(**module);
    if (range_ != nullptr) range_->PadIgnoredInputs(function, bucket);
    FixScalars(function, graph, moves_, range_);
    SetInvariantArguments(function, ConstantWeightsOf(call_));
    if (!may_split_state) KeepStateWhole(function, call_.outputs.size());
    return Compile(compiler_, *std::move(module), settings_, target_,
                   graph.deterministic);
  }

  const CapturedGraph& call_;
  const std::vector<int64_t> moves_;
  const ShapeRange* const range_;
  const Settings& settings_;
  const proto::Target& target_;
  Compiler compiler_;
};

}  // namespace

absl::Status ExportCalls(const CapturedGraph& first,
                         const CapturedGraph& second, Fetcher fetch,
                         const Destination& destination,
                         const ShapeRange* range) {
  ASSIGN_OR_RETURN(auto moves, CompareCalls(first, second, fetch));
  ASSIGN_OR_RETURN(const Settings settings, Settings::FromEnvironment());
  CallCompiler compiler(first, std::move(moves), range, settings,
                        destination.target);
  const auto buckets =
      range != nullptr ? range->buckets() : std::vector<runtime::Extents>(1);
  ASSIGN_OR_RETURN(Compilation largest, compiler.Run(buckets.back()));
  proto::Model model = ModelOf(std::move(largest), destination);
  for (const runtime::Extents& bounds :
       std::span(buckets).first(buckets.size() - 1)) {
    ASSIGN_OR_RETURN(Compilation compilation, compiler.Run(bounds));
    proto::Bucket& bucket = *model.add_buckets();
    bucket.mutable_bounds()->Add(bounds.begin(), bounds.end());
    *bucket.mutable_executable() = Stored(std::move(compilation.executable));
  }

  DescribeArguments(first, model);
  for (const auto& [i, name] : llvm::enumerate(first.outputs)) {
    SetPort(*model.add_outputs(), name, i);
  }
  if (range != nullptr) range->Describe(model);
  const auto bytes_of = [&](int weight) -> absl::StatusOr<runtime::Bytes> {
    const size_t parameter = model.weights(weight).parameter();
    if (parameter < first.arguments.size()) {
      return fetch(*first.arguments[parameter].data.get());
    }
    return std::reinterpret_pointer_cast<std::byte>(
        std::make_shared<int64_t>(0));
  };
  return runtime::WriteModel(model, bytes_of, destination.path);
}

absl::Status ExportText(std::string_view text, const std::string& name,
                        const Destination& destination) {
  ASSIGN_OR_RETURN(const Settings settings, Settings::FromEnvironment());
  Compiler compiler(settings.cache_dir, settings.dump_dir);
  ASSIGN_OR_RETURN(auto module, ParseGraph(text, name, compiler.context()));
  const proto::Target& target = destination.target;
  ASSIGN_OR_RETURN(Compilation compilation,
                   Compile(compiler, std::move(module), settings, target));
  if (Overflows(compilation, target)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "out of memory: ", name, " needs ", compilation.forecast.peak_bytes,
        " bytes on a device, and the limit (TARRY_MEMORY_LIMIT) is ",
        target.hardware().memory_bytes()));
  }
  proto::Model model = ModelOf(std::move(compilation), destination);
  for (int i = 0; i < model.executable().parameters_size(); ++i) {
    SetPort(*model.add_inputs(), absl::StrCat("input.", i), i);
  }
  for (int i = 0; i < model.executable().results_size(); ++i) {
    SetPort(*model.add_outputs(), absl::StrCat("output.", i), i);
  }
  return runtime::WriteModel(
      std::move(model), [](int) { return runtime::Bytes(); }, destination.path);
}

}  // namespace tarry::frontend
