#include "frontend/compile/direct.h"

#include <optional>
#include <span>
#include <string>
#include <variant>

#include "absl/functional/overload.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::frontend {
namespace {

using Values = llvm::SmallVector<direct::Builder::Value>;

direct::Ints Listed(const auto& values) {
  return {values.data(), values.size()};
}

direct::Primitive ToPrimitive(const PrimitiveOp& op, int64_t origin) {
  direct::Primitive converted{.name = op.primitive,
                              .type = op.type.dtype,
                              .sizes = Listed(op.type.sizes),
                              .origin = origin};
  for (const auto& [name, value] : op.attributes) {
    const absl::Overload set{
        [&](int64_t number) { converted.SetNumber(name, number); },
        [&](Element bits) { converted.number = static_cast<int64_t>(bits); },
        [&](const Sizes& list) { converted.SetList(name, Listed(list)); },
        [&](const std::string& text) { converted.text = text; }};
    std::visit(set, value);
  }
  return converted;
}

// `ops` starts with the call, which its further results follow. Returns nothing
// if it has an attribute that only the MLIR pipeline knows.
std::optional<direct::RoutineCall> ToRoutineCall(
    std::span<const PrimitiveOp> ops, int64_t origin) {
  direct::RoutineCall call{.routine = ops[0].TextOf("routine"),
                           .origin = origin};
  for (const PrimitiveOp& op : ops) {
    if (!call.results.empty() && op.primitive != "result") break;
    call.results.push_back({op.type.dtype, Listed(op.type.sizes)});
  }
  for (const auto& [name, value] : ops[0].attributes) {
    if (name == "routine" || name == "indices" || name == "tunable") continue;
    const auto* number = std::get_if<int64_t>(&value);
    const auto* list = std::get_if<Sizes>(&value);
    if (name == "views" || (!number && !list)) return std::nullopt;
    const direct::Ints numbers = number ? direct::Ints(*number) : Listed(*list);
    if (name == "aliases") {
      call.aliases = numbers;
    } else if (name == "work") {
      call.work = numbers.front();
    } else {
      call.parameters.emplace_back(name, numbers);
    }
  }
  return call;
}

// `values` starts as the inputs and scalars, and gains the ops' results.
bool BuildCall(const Function& function, int64_t origin, Values& values,
               direct::Builder& builder) {
  Values operands;
  while (values.size() < function.used.size()) {
    const auto ops =
        std::span(function.ops).subspan(values.size() - function.first_op());
    const PrimitiveOp& op = ops[0];
    if (!function.used[values.size()]) {
      values.push_back(kNone);
      continue;
    }
    operands.clear();
    for (int32_t operand : op.operands) operands.push_back(values[operand]);
    if (op.primitive == "call") {
      const auto call = ToRoutineCall(ops, origin);
      if (!call) return false;
      const auto results = builder.AddCall(*call, operands);
      if (!results) return false;
      values.append(*results);
      continue;
    }
    const auto value = builder.Add(ToPrimitive(op, origin), operands);
    if (!value) return false;
    values.push_back(*value);
  }
  return true;
}

}  // namespace

bool BuildDirectly(const Graph& graph, direct::Builder& builder) {
  Values arguments, outputs, values;
  for (const Value* argument : graph.arguments) {
    arguments.push_back(builder.AddParameter(argument->type.dtype,
                                             Listed(argument->type.sizes)));
  }
  auto source = graph.sources.begin();
  auto result = graph.results.begin();
  for (const auto& [origin, node] : llvm::enumerate(graph.nodes)) {
    const Function& function = *node->function;
    values.clear();
    for (; values.size() < function.inputs.size(); ++source) {
      values.push_back(source->argument     ? arguments[source->index]
                       : source->index >= 0 ? outputs[source->index]
                                            : kNone);
    }
    for (DType scalar : function.scalars) {
      values.push_back(builder.AddScalar(scalar));
    }
    if (!BuildCall(function, static_cast<int64_t>(origin), values, builder)) {
      return false;
    }
    for (int32_t output : function.outputs) outputs.push_back(values[output]);
    for (;
         result != graph.results.end() && result->output < std::ssize(outputs);
         ++result) {
      builder.AddResult(outputs[result->output],
                        result->donor < 0 ? kNone : arguments[result->donor]);
    }
  }
  return true;
}

}  // namespace tarry::frontend
