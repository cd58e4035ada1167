#include "frontend/bounds/outline.h"

#include <variant>

#include "absl/base/no_destructor.h"
#include "absl/functional/overload.h"
#include "support/lru_cache.h"

namespace tarry::frontend {
namespace {

// These attributes may quote a size, but change no result.
bool IsRemark(const PrimitiveOp& op, const Attribute& attribute) {
  return attribute.name == (op.is_check() ? "message" : "work");
}

}  // namespace

bool MayVary(const PrimitiveOp& op, const Attribute& attribute) {
  return op.primitive == "constant" || op.primitive == "iota" ||
         (attribute.name == "offsets" && op.primitive != "call");
}

Outline::Part::Part(const Function& function) {
  Hasher hasher;
  const auto add = [&](Ints values, DType dtype = proto::I64) {
    hasher.Add(values.size(), dtype);
    numbers.insert(numbers.end(), values.begin(), values.end());
    dtypes.resize(numbers.size(), dtype);
  };
  hasher.Add(function.inputs.size(), function.scalars.size());
  for (const int32_t output : function.outputs) hasher.Add(output);
  for (int32_t value = 0; value < std::ssize(function.used); ++value) {
    if (!function.used[value]) continue;
    const Type type = function.TypeOf(value);
    hasher.Add(value, type.dtype);
    add(type.sizes);
    if (value < function.first_op()) continue;

    const PrimitiveOp& op = function.ops[value - function.first_op()];
    hasher.Add(op.primitive, op.operands.size(), op.attributes.size());
    for (const int32_t operand : op.operands) hasher.Add(operand);
    for (const Attribute& attribute : op.attributes) {
      hasher.Add(attribute.name);
      if (IsRemark(op, attribute)) continue;
      const auto add_numbers = [&](Ints values, DType dtype = proto::I64) {
        if (MayVary(op, attribute)) return add(values, dtype);
        hasher.Add(values);
      };
      const absl::Overload add_value{
          [&](int64_t number) { add_numbers({&number, 1}); },
          [&](const Sizes& list) { add_numbers(list); },
          [&](Element element) {
            const auto bits = static_cast<int64_t>(element);
            add_numbers({&bits, 1}, type.dtype);
          },
          [&](const std::string& text) { hasher.Add(text); }};
      std::visit(add_value, attribute.value);
    }
  }
  structure = hasher.Finish();
}

Outline::Outline(const Graph& graph) : offsets(graph.offsets) {
  static absl::NoDestructor<LruCache<Fingerprint, std::shared_ptr<const Part>>>
      known(4096);
  Hasher hasher;
  parts.reserve(graph.nodes.size());
  for (const TapeNode* node : graph.nodes) {
    std::shared_ptr<const Part>& part = (*known)[node->function->fingerprint];
    if (!part) part = std::make_shared<Part>(*node->function);
    hasher.Add(part->structure, node->function->takes_offsets);
    parts.push_back(part);
  }
  for (const Graph::Source source : graph.sources)
    hasher.Add(2 * source.index + (source.argument ? 1 : 0));
  for (const Graph::Result& result : graph.results)
    hasher.Add(result.output, result.donor);
  structure = hasher.Add(graph.arguments.size()).Finish();
}

}  // namespace tarry::frontend
