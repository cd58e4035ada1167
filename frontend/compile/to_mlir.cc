#include "frontend/compile/to_mlir.h"

#include <string>
#include <variant>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "frontend/bounds/size_pattern.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Diagnostics.h"
#include "passes/analysis/read_point.h"
#include "passes/bounds/pad.h"
#include "passes/contractions/half_products.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

using Values = llvm::SmallVector<mlir::Value>;

mlir::RankedTensorType TensorType(const Type& type, mlir::Builder& b) {
  return mlir::RankedTensorType::get({type.sizes.data(), type.sizes.size()},
                                     ElementType(type.dtype, b.getContext()));
}

template <typename Enum>
mlir::Attribute EnumCase(llvm::StringRef text, mlir::Builder& b) {
  const std::optional<Enum> value = symbolizeEnum<Enum>(text);
  return value ? b.getI32IntegerAttr(static_cast<int32_t>(*value)) : nullptr;
}

// Converts a text attribute to the enum that its name implies, or to a string.
// The enum of `kind` depends on the op: attention or convolution.
mlir::Attribute TextAttr(mlir::OperationName op, llvm::StringRef name,
                         llvm::StringRef text, mlir::Builder& b) {
  if (name == "function") return EnumCase<ScalarFunction>(text, b);
  if (name == "combiner") return EnumCase<Combiner>(text, b);
  if (name != "kind") return b.getStringAttr(text);
  return op.getStringRef() == AttentionOp::getOperationName()
             ? EnumCase<AttentionKind>(text, b)
             : EnumCase<ConvolutionKind>(text, b);
}

absl::Status AddAttribute(const Attribute& attribute, DType dtype,
                          mlir::OperationState& state, mlir::Builder& b) {
  const mlir::StringAttr name = b.getStringAttr(attribute.name);
  if (!llvm::is_contained(state.name.getAttributeNames(), name) ||
      state.attributes.get(name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown or repeated attribute '", attribute.name, "'"));
  }
  if (const auto* flag = std::get_if<int64_t>(&attribute.value);
      flag != nullptr && (name == "allow_tf32" || name == "causal")) {
    if (*flag != 0) state.addAttribute(name, b.getUnitAttr());
    return absl::OkStatus();
  }
  const absl::Overload convert{
      [&](int64_t value) -> mlir::Attribute {
        return b.getI64IntegerAttr(value);
      },
      [&](const Sizes& values) -> mlir::Attribute {
        return b.getDenseI64ArrayAttr({values.data(), values.size()});
      },
      [&](const std::string& text) {
        return TextAttr(state.name, name, text, b);
      },
      [&](Element bits) {
        return ElementAttr(bits, ElementType(dtype, b.getContext()));
      }};
  const mlir::Attribute value = std::visit(convert, attribute.value);
  if (!value) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown ", attribute.name, " '",
                     std::get<std::string>(attribute.value), "'"));
  }
  state.addAttribute(name, value);
  return absl::OkStatus();
}

// An op may ask for the f32 product of halves, which no primitive gives.
bool IsWideDot(mlir::Operation* op) {
  if (!llvm::isa<DotOp>(op) || op->getNumOperands() != 2) return false;
  const mlir::Type element = ElementOf(op->getOperand(0));
  return IsHalf(element) && ElementOf(op->getOperand(1)) == element &&
         ElementOf(op->getResult(0)).isF32();
}

// In a `call`, an attribute that the op lacks is a parameter of the routine.
absl::Status AddAttributes(const PrimitiveOp& op, mlir::OperationState& state,
                           mlir::Builder& b) {
  mlir::NamedAttrList parameters;
  for (const Attribute& attribute : op.attributes) {
    const auto* number = std::get_if<int64_t>(&attribute.value);
    const auto* numbers = std::get_if<Sizes>(&attribute.value);
    if (op.primitive == "call" && (number || numbers) &&
        !attribute.name.empty() &&
        !llvm::is_contained(CallOp::getAttributeNames(), attribute.name)) {
      parameters.set(
          attribute.name,
          b.getDenseI64ArrayAttr(
              number ? llvm::ArrayRef(*number)
                     : llvm::ArrayRef(numbers->data(), numbers->size())));
    } else {
      RETURN_IF_ERROR(AddAttribute(attribute, op.type.dtype, state, b));
    }
  }
  if (!parameters.empty())
    state.attributes.set("parameters",
                         parameters.getDictionary(b.getContext()));
  return absl::OkStatus();
}

// Builds the op that defines the next of `values`. The further results of a
// `call` follow it as ops named "result", each with the call as its operand.
absl::StatusOr<mlir::Value> BuildOp(const Definition& definition,
                                    const Values& values,
                                    mlir::Location location, mlir::OpBuilder& b,
                                    bool collectives = false) {
  const auto next = static_cast<int32_t>(values.size());
  const auto ops =
      std::span(definition.ops).subspan(next - definition.first_op());
  const PrimitiveOp& op = ops[0];
  if (op.primitive == "result") {
    auto call = op.operands.size() == 1
                    ? values[op.operands[0]].getDefiningOp<CallOp>()
                    : nullptr;
    if (!call || call.getResult(0) != values[op.operands[0]] ||
        std::cmp_less_equal(call.getNumResults(), next - op.operands[0])) {
      return absl::InvalidArgumentError(
          "must follow its call, which is its only operand");
    }
    return call.getResult(next - op.operands[0]);
  }
  if (!op.kinds().primitive && !(collectives && op.kinds().collective))
    return absl::InvalidArgumentError("no such primitive");
  mlir::OperationState state(location, "tarry." + op.primitive);
  for (int32_t operand : op.operands) state.addOperands(values[operand]);
  state.addTypes(TensorType(op.type, b));
  for (size_t i = 1;
       op.primitive == "call" && i < ops.size() && ops[i].primitive == "result";
       ++i) {
    state.addTypes(TensorType(ops[i].type, b));
  }
  RETURN_IF_ERROR(AddAttributes(op, state, b));
  mlir::Operation* const built = b.create(state);
  if (IsWideDot(built)) WidenOperands(built);
  return built->getResult(0);
}

// `values` starts as the inputs and scalars, and gains the ops' results.
absl::Status BuildCall(const Function& function, int64_t origin, Values& values,
                       mlir::OpBuilder& b) {
  const mlir::Location location = CallLocation(b.getStringAttr(function.name),
                                               static_cast<int32_t>(origin));
  while (values.size() < function.used.size()) {
    mlir::Value value;
    if (function.used[values.size()]) {
      ASSIGN_OR_RETURN(value, BuildOp(function, values, location, b,
                                      function.is_collective));
      if (auto check = value.getDefiningOp<CheckOp>()) check.setOrigin(origin);
    }
    values.push_back(value);
  }
  return absl::OkStatus();
}

// A context keeps every type that it has seen, so it is replaced now and then.
mlir::MLIRContext& VerifierContext() {
  constexpr int64_t kUsesPerContext = 1 << 14;
  static mlir::MLIRContext* context = nullptr;
  static int64_t uses = 0;
  if (uses++ % kUsesPerContext == 0) {
    delete context;
    context = new mlir::MLIRContext(mlir::MLIRContext::Threading::DISABLED);
    context->loadDialect<TarryDialect>();
    context->printOpOnDiagnostic(false);
  }
  return *context;
}

absl::Status InvalidOp(const Definition& definition, size_t index,
                       std::string_view reason) {
  const PrimitiveOp& op = definition.ops[index];
  const auto add_type = [&](std::string* text, int32_t operand) {
    text->append(ToString(definition.TypeOf(operand)));
  };
  return absl::InvalidArgumentError(
      absl::StrCat("step ", index, ", ", op.primitive, "(",
                   absl::StrJoin(op.operands, ", ", add_type), ") -> ",
                   ToString(op.type), ": ", reason));
}

}  // namespace

mlir::Attribute ElementAttr(Element element, mlir::Type type) {
  const llvm::APInt bits(type.getIntOrFloatBitWidth(),
                         static_cast<uint64_t>(element));
  auto real = llvm::dyn_cast<mlir::FloatType>(type);
  if (!real) return mlir::IntegerAttr::get(type, bits);
  return mlir::FloatAttr::get(type,
                              llvm::APFloat(real.getFloatSemantics(), bits));
}

absl::Status Verify(const Definition& definition) {
  mlir::MLIRContext& context = VerifierContext();
  std::string complaint;
  const mlir::ScopedDiagnosticHandler handler(
      &context, [&](mlir::Diagnostic& error) { complaint = error.str(); });
  mlir::Block block;
  mlir::OpBuilder b(&context);
  b.setInsertionPointToEnd(&block);
  Values values;
  for (int32_t i = 0; i < definition.first_op(); ++i) {
    values.push_back(block.addArgument(TensorType(definition.TypeOf(i), b),
                                       b.getUnknownLoc()));
  }
  for (size_t index = 0; index < definition.ops.size(); ++index) {
    const auto value = BuildOp(definition, values, b.getUnknownLoc(), b);
    if (!value.ok())
      return InvalidOp(definition, index, value.status().message());
    mlir::Operation* op = value->getDefiningOp();
    if (failed(op->getName().verifyInvariants(op)))
      return InvalidOp(definition, index, complaint);
    values.push_back(*value);
  }
  return absl::OkStatus();
}

absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> BuildModule(
    const Graph& graph, std::span<const std::optional<Sharding>> shardings,
    std::span<const Graph::Offset> fixed, mlir::MLIRContext& context,
    std::span<const std::optional<Sharding>> result_shardings) {
  ASSIGN_OR_RETURN(
      mlir::OwningOpRef<mlir::ModuleOp> module,
      BuildUnpaddedModule(graph, shardings, fixed, context, result_shardings));
  if (graph.padding)
    RETURN_IF_ERROR(PadToBounds(FunctionOf(*module), graph.padding->appends));
  return module;
}

absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> BuildUnpaddedModule(
    const Graph& graph, std::span<const std::optional<Sharding>> shardings,
    std::span<const Graph::Offset> fixed, mlir::MLIRContext& context,
    std::span<const std::optional<Sharding>> result_shardings) {
  mlir::OpBuilder b(&context);
  const mlir::Location nowhere = b.getUnknownLoc();
  llvm::SmallVector<mlir::Type> inputs, results;
  llvm::SmallVector<mlir::DictionaryAttr> input_attrs, result_attrs;
  const auto only = [&](llvm::StringRef name, mlir::Attribute value) {
    return value ? b.getDictionaryAttr(b.getNamedAttr(name, value))
                 : b.getDictionaryAttr({});
  };
  for (auto [argument, sharding] : llvm::zip(graph.arguments, shardings)) {
    inputs.push_back(TensorType(argument->type, b));
    input_attrs.push_back(
        only(kShardingAttr, sharding ? ToAttr(&context, *sharding) : nullptr));
  }
  for (const TapeNode* node : graph.nodes) {
    for (DType scalar : node->function->scalars) {
      inputs.push_back(TensorType({.dtype = scalar}, b));
      input_attrs.push_back(only(kScalarAttr, b.getUnitAttr()));
    }
  }
  for (const Graph::Result& result : graph.results) {
    results.push_back(TensorType(result.value->type, b));
    result_attrs.push_back(
        only(kDonorAttr,
             result.donor >= 0 ? b.getI64IntegerAttr(result.donor) : nullptr));
  }
  for (auto [attributes, sharding] :
       llvm::zip(result_attrs, result_shardings)) {
    if (!sharding) continue;
    mlir::NamedAttrList all(attributes);
    all.set(kShardingAttr, ToAttr(&context, *sharding));
    attributes = all.getDictionary(&context);
  }

  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(nowhere);
  b.setInsertionPointToEnd(module->getBody());
  auto main = b.create<mlir::func::FuncOp>(nowhere, "main",
                                           b.getFunctionType(inputs, results));
  main.setAllArgAttrs(input_attrs);
  main.setAllResultAttrs(result_attrs);
  if (graph.read_point > 0)
    main->setAttr(kReadPointAttr, b.getI64IntegerAttr(graph.read_point));
  b.setInsertionPointToEnd(main.addEntryBlock());

  Values scalars(main.getArguments().drop_front(graph.arguments.size()));
  if (graph.padding) fixed = graph.padding->pattern->fixed_offsets();
  for (const auto& [index, value] : fixed) {
    scalars[index] =
        b.create<ConstantOp>(nowhere, scalars[index].getType(),
                             b.getI64IntegerAttr(static_cast<int64_t>(value)));
  }

  Values outputs, values, all_values;
  auto source = graph.sources.begin();
  size_t next_scalar = 0;
  for (const auto& [origin, node] : llvm::enumerate(graph.nodes)) {
    const Function& function = *node->function;
    values.clear();
    for (; values.size() < function.inputs.size(); ++source) {
      values.push_back(source->argument     ? main.getArgument(source->index)
                       : source->index >= 0 ? outputs[source->index]
                                            : mlir::Value());
    }
    while (std::ssize(values) < function.first_op()) {
      values.push_back(scalars[next_scalar++]);
    }
    RETURN_IF_ERROR(
        BuildCall(function, static_cast<int64_t>(origin), values, b));
    for (int32_t output : function.outputs) outputs.push_back(values[output]);
    if (graph.padding) all_values.append(values);
  }
  values.clear();
  for (const Graph::Result& result : graph.results) {
    values.push_back(outputs[result.output]);
  }
  b.create<mlir::func::ReturnOp>(nowhere, values);
  if (const auto& padding = graph.padding)
    padding->pattern->Annotate(main, graph, all_values, padding->bounds);
  return module;
}

void MarkSplittable(mlir::ModuleOp module, const std::vector<bool>& flags) {
  if (flags.empty()) return;
  mlir::func::FuncOp main = FunctionOf(module);
  llvm::SmallVector<mlir::DictionaryAttr> all;
  main.getAllArgAttrs(all);
  for (size_t i = 0; i < flags.size(); ++i) {
    if (!flags[i]) continue;
    mlir::NamedAttrList attributes(all[i]);
    attributes.set(kSplittableAttr, mlir::UnitAttr::get(module.getContext()));
    all[i] = attributes.getDictionary(module.getContext());
  }
  main.setAllArgAttrs(all);
}

}  // namespace tarry::frontend
