#include "frontend/lowering.h"

#include <memory>
#include <string>
#include <variant>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "passes/half_products.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

using Values = llvm::SmallVector<mlir::Value>;

mlir::Type ElementType(DType dtype, mlir::Builder& b) {
  switch (dtype) {
    case proto::BOOL:
      return b.getI1Type();
    case proto::U8:
      return b.getIntegerType(8, /*isSigned=*/false);
    case proto::F16:
      return b.getF16Type();
    case proto::BF16:
      return b.getBF16Type();
    case proto::F32:
      return b.getF32Type();
    case proto::F64:
      return b.getF64Type();
    default:
      return b.getIntegerType(8 * WidthOf(dtype));
  }
}

mlir::RankedTensorType TensorType(const Type& type, mlir::Builder& b) {
  return mlir::RankedTensorType::get({type.sizes.data(), type.sizes.size()},
                                     ElementType(type.dtype, b));
}

template <typename Enum>
mlir::Attribute EnumCase(llvm::StringRef text, mlir::Builder& b) {
  const std::optional<Enum> value = symbolizeEnum<Enum>(text);
  return value ? b.getI32IntegerAttr(static_cast<int32_t>(*value)) : nullptr;
}

// An attribute's name implies its type, but for the two that have a `kind`.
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
      [&](Element bits) { return ElementAttr(bits, ElementType(dtype, b)); }};
  const mlir::Attribute value = std::visit(convert, attribute.value);
  if (!value) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown ", attribute.name, " '",
                     std::get<std::string>(attribute.value), "'"));
  }
  state.addAttribute(name, value);
  return absl::OkStatus();
}

bool IsPure(mlir::RegisteredOperationName name) {
  return name.hasTrait<mlir::OpTrait::OneResult>() &&
         name.hasInterface<mlir::MemoryEffectOpInterface>();
}

// A step may ask for the f32 product of halves, which no primitive gives.
bool IsWideDot(mlir::Operation* op) {
  if (!llvm::isa<DotOp>(op) || op->getNumOperands() != 2) return false;
  const mlir::Type element = ElementOf(op->getOperand(0));
  return (element.isF16() || element.isBF16()) &&
         ElementOf(op->getOperand(1)) == element &&
         ElementOf(op->getResult(0)).isF32();
}

absl::StatusOr<mlir::Operation*> BuildStep(const Step& step,
                                           const Values& values,
                                           mlir::Location location,
                                           mlir::OpBuilder& b,
                                           bool effects = false) {
  const auto name = mlir::RegisteredOperationName::lookup(
      "tarry." + step.primitive, b.getContext());
  if (!name || (!effects && !IsPure(*name))) {
    return absl::InvalidArgumentError("no such primitive");
  }
  mlir::OperationState state(location, *name);
  for (int32_t operand : step.operands) state.addOperands(values[operand]);
  state.addTypes(TensorType(step.type, b));
  for (const Attribute& attribute : step.attributes) {
    RETURN_IF_ERROR(AddAttribute(attribute, step.type.dtype, state, b));
  }
  mlir::Operation* const op = b.create(state);
  if (IsWideDot(op)) WidenOperands(op);
  return op;
}

// `values` starts as the inputs and scalars, and gains the steps' results.
absl::Status BuildCall(const Function& function, int64_t origin, Values& values,
                       mlir::OpBuilder& b) {
  const mlir::Location location = CallLocation(b.getStringAttr(function.name),
                                               static_cast<int32_t>(origin));
  for (const Step& step : function.steps) {
    if (!function.used[values.size()]) {
      values.emplace_back();
      continue;
    }
    ASSIGN_OR_RETURN(
        mlir::Operation* const op,
        BuildStep(step, values, location, b, function.is_collective));
    if (auto check = llvm::dyn_cast<CheckOp>(op)) check.setOrigin(origin);
    values.push_back(op->getResult(0));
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

absl::Status InvalidStep(const Definition& definition, size_t index,
                         std::string_view reason) {
  const Step& step = definition.steps[index];
  const auto add_type = [&](std::string* text, int32_t operand) {
    text->append(ToString(definition.TypeOf(operand)));
  };
  return absl::InvalidArgumentError(
      absl::StrCat("step ", index, ", ", step.primitive, "(",
                   absl::StrJoin(step.operands, ", ", add_type), ") -> ",
                   ToString(step.type), ": ", reason));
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
  for (int32_t i = 0; i < definition.first_step(); ++i) {
    values.push_back(block.addArgument(TensorType(definition.TypeOf(i), b),
                                       b.getUnknownLoc()));
  }
  for (const auto& [index, step] : llvm::enumerate(definition.steps)) {
    const auto op = BuildStep(step, values, b.getUnknownLoc(), b);
    if (!op.ok()) return InvalidStep(definition, index, op.status().message());
    if (failed((*op)->getName().verifyInvariants(*op))) {
      return InvalidStep(definition, index, complaint);
    }
    values.push_back((*op)->getResult(0));
  }
  return absl::OkStatus();
}

absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> BuildModule(
    const Graph& graph, std::span<const std::optional<Placement>> placements,
    std::span<const Graph::Offset> fixed, mlir::MLIRContext& context) {
  mlir::OpBuilder b(&context);
  const mlir::Location nowhere = b.getUnknownLoc();
  llvm::SmallVector<mlir::Type> inputs, results;
  llvm::SmallVector<mlir::DictionaryAttr> input_attrs, result_attrs;
  const auto only = [&](llvm::StringRef name, mlir::Attribute value) {
    return value ? b.getDictionaryAttr(b.getNamedAttr(name, value))
                 : b.getDictionaryAttr({});
  };
  for (auto [argument, placement] : llvm::zip(graph.arguments, placements)) {
    inputs.push_back(TensorType(argument->type, b));
    input_attrs.push_back(only(
        kPlacementAttr, placement ? ToAttr(&context, *placement) : nullptr));
  }
  for (const Node* node : graph.nodes) {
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

  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(nowhere);
  b.setInsertionPointToEnd(module->getBody());
  auto main = b.create<mlir::func::FuncOp>(nowhere, "main",
                                           b.getFunctionType(inputs, results));
  main.setAllArgAttrs(input_attrs);
  main.setAllResultAttrs(result_attrs);
  b.setInsertionPointToEnd(main.addEntryBlock());

  Values scalars(main.getArguments().drop_front(graph.arguments.size()));
  for (const auto& [index, value] : fixed) {
    scalars[index] =
        b.create<ConstantOp>(nowhere, scalars[index].getType(),
                             b.getI64IntegerAttr(static_cast<int64_t>(value)));
  }

  Values outputs, values;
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
    while (std::ssize(values) < function.first_step()) {
      values.push_back(scalars[next_scalar++]);
    }
    RETURN_IF_ERROR(
        BuildCall(function, static_cast<int64_t>(origin), values, b));
    for (int32_t output : function.outputs) outputs.push_back(values[output]);
  }
  values.clear();
  for (const Graph::Result& result : graph.results) {
    values.push_back(outputs[result.output]);
  }
  b.create<mlir::func::ReturnOp>(nowhere, values);
  return module;
}

}  // namespace tarry::frontend
