#include "frontend/record/function.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

template <typename T>
absl::StatusOr<std::span<const T>> Items(const T* items, int32_t count) {
  if (count < 0 || (count > 0 && items == nullptr)) {
    return absl::InvalidArgumentError("a list is null or has a negative count");
  }
  return std::span(items, count);
}

std::string CopyText(const char* text) { return text != nullptr ? text : ""; }

absl::StatusOr<Type> CopyType(const tarry_type& type) {
  ASSIGN_OR_RETURN(const Ints sizes, Items(type.sizes, type.rank));
  RETURN_IF_ERROR(CheckType(type));
  return Type{static_cast<DType>(type.dtype), ToSizes(sizes)};
}

absl::StatusOr<Operands> CopyOperands(const int32_t* values, int32_t count,
                                      const Definition& so_far) {
  ASSIGN_OR_RETURN(const auto operands, Items(values, count));
  for (int32_t value : operands) {
    if (value < 0 || value >= so_far.first_op() + std::ssize(so_far.ops)) {
      return absl::InvalidArgumentError(
          absl::StrCat("value ", value, " is used before it is defined"));
    }
  }
  return Operands(operands.begin(), operands.end());
}

absl::StatusOr<Attribute> CopyAttribute(const tarry_attribute& source,
                                        DType dtype) {
  std::string name = CopyText(source.name);
  switch (source.kind) {
    case TARRY_ATTRIBUTE_INTEGER:
      return Attribute{std::move(name), source.scalar.integer};
    case TARRY_ATTRIBUTE_INTEGERS: {
      ASSIGN_OR_RETURN(const Ints values, Items(source.integers, source.count));
      return Attribute{std::move(name), ToSizes(values)};
    }
    case TARRY_ATTRIBUTE_TEXT:
      return Attribute{std::move(name), CopyText(source.text)};
    case TARRY_ATTRIBUTE_ELEMENT:
      return Attribute{std::move(name), Element{Encode(source.scalar, dtype)}};
  }
  return absl::InvalidArgumentError(
      absl::StrCat("attribute '", name, "' is of no known kind"));
}

absl::StatusOr<PrimitiveOp> CopyOp(const tarry_step& source,
                                   const Definition& so_far) {
  PrimitiveOp op{.primitive = CopyText(source.primitive)};
  ASSIGN_OR_RETURN(op.type, CopyType(source.type));
  ASSIGN_OR_RETURN(op.operands,
                   CopyOperands(source.operands, source.operand_count, so_far));
  ASSIGN_OR_RETURN(const auto attributes,
                   Items(source.attributes, source.attribute_count));
  for (const tarry_attribute& attribute : attributes) {
    ASSIGN_OR_RETURN(op.attributes.emplace_back(),
                     CopyAttribute(attribute, op.type.dtype));
  }
  return op;
}

// Whether `op` is a view that needs no memory of its own, such as the transpose
// of a weight.
bool OnlyRearranges(const PrimitiveOp& op, const Definition& definition) {
  return op.kinds().view &&
         BytesOf(op.type) <= BytesOf(definition.TypeOf(op.operands[0]));
}

bool ComparesFloats(const PrimitiveOp& op, const Definition& definition) {
  return op.primitive == "map" && op.type.dtype == proto::BOOL &&
         op.operands.size() == 2 &&
         IsFloat(definition.TypeOf(op.operands[0]).dtype);
}

bool AccumulatesFloats(const PrimitiveOp& op) {
  const std::string_view combiner = op.TextOf("combiner");
  return IsFloat(op.type.dtype) &&
         (combiner == "add" || combiner == "mul" || op.kinds().contraction);
}

void AddOperands(const Operands& operands, Hasher& hasher) {
  hasher.Add(operands.size());
  for (int32_t operand : operands) hasher.Add(operand);
}

Fingerprint FingerprintOf(const Definition& definition) {
  Hasher hasher;
  hasher.Add(definition.inputs.size(), definition.scalars.size(),
             definition.takes_offsets);
  for (const Type& input : definition.inputs) hasher.Add(input);
  for (DType scalar : definition.scalars) hasher.Add(scalar);
  AddOperands(definition.outputs, hasher);
  const absl::Overload add_value{
      [&](Element bits) { hasher.Add(static_cast<int64_t>(bits)); },
      [&](const auto& value) { hasher.Add(value); }};
  for (const PrimitiveOp& op : definition.ops) {
    hasher.Add(op.primitive, op.type, op.attributes.size());
    AddOperands(op.operands, hasher);
    for (const Attribute& attribute : op.attributes) {
      hasher.Add(attribute.name, attribute.value.index());
      std::visit(add_value, attribute.value);
    }
  }
  return hasher.Finish();
}

std::optional<Sharding> HintOf(const Definition& definition) {
  if (definition.outputs.size() != 1 ||
      definition.outputs[0] < definition.first_op()) {
    return std::nullopt;
  }
  const PrimitiveOp& op =
      definition.ops[definition.outputs[0] - definition.first_op()];
  if (op.primitive != "place" || op.attributes.empty()) return std::nullopt;
  const auto* dim = std::get_if<int64_t>(&op.attributes[0].value);
  if (dim == nullptr) return std::nullopt;
  return Sharding{{Split{*dim}, Split{*dim}}};
}

}  // namespace

std::string_view PrimitiveOp::TextOf(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  if (found == attributes.end()) return "";
  const auto* text = std::get_if<std::string>(&found->value);
  return text != nullptr ? std::string_view(*text) : "";
}

Type Definition::TypeOf(int32_t value) const {
  if (value >= first_op()) return ops[value - first_op()].type;
  if (value < std::ssize(inputs)) return inputs[value];
  return {.dtype = scalars[value - inputs.size()]};
}

absl::StatusOr<Definition> CopyDefinition(const tarry_definition& source) {
  Definition copy{.name = CopyText(source.name)};
  ASSIGN_OR_RETURN(const auto inputs, Items(source.inputs, source.input_count));
  for (const tarry_type& input : inputs) {
    ASSIGN_OR_RETURN(copy.inputs.emplace_back(), CopyType(input));
  }
  ASSIGN_OR_RETURN(const auto scalars,
                   Items(source.scalars, source.scalar_count));
  for (tarry_dtype scalar : scalars) {
    RETURN_IF_ERROR(CheckType({.dtype = scalar}));
    copy.scalars.push_back(static_cast<DType>(scalar));
  }
  ASSIGN_OR_RETURN(const auto ops, Items(source.steps, source.step_count));
  copy.ops.reserve(ops.size());
  for (const tarry_step& source_step : ops) {
    ASSIGN_OR_RETURN(PrimitiveOp op, CopyOp(source_step, copy));
    copy.ops.push_back(std::move(op));
  }
  ASSIGN_OR_RETURN(copy.outputs,
                   CopyOperands(source.outputs, source.output_count, copy));
  return copy;
}

Cost& Cost::operator+=(const Cost& other) {
  ops += other.ops;
  bytes += other.bytes;
  largest_bytes = std::max(largest_bytes, other.largest_bytes);
  expands = expands || other.expands;
  return *this;
}

Function::Function(Definition definition)
    : Definition(std::move(definition)),
      used(first_op() + ops.size()),
      fingerprint(FingerprintOf(*this)),
      name_hash(Hasher().Add(name).Finish().first) {
  for (int32_t output : outputs) {
    output_types.push_back(TypeOf(output));
    used[output] = true;
    forwards = forwards || output < std::ssize(inputs);
  }
  hint = HintOf(*this);
  for (int64_t i = std::ssize(ops) - 1; i >= 0; --i) {
    if (!used[first_op() + i]) continue;
    for (int32_t operand : ops[i].operands) used[operand] = true;
    has_check = has_check || ops[i].is_check();
    is_layer = is_layer || ops[i].primitive == "dot" ||
               ops[i].primitive == "convolution" ||
               ops[i].primitive == "gather";
    compares = compares || ComparesFloats(ops[i], *this);
    accumulates = accumulates || AccumulatesFloats(ops[i]);
    const int64_t bytes =
        OnlyRearranges(ops[i], *this) ? 0 : BytesOf(ops[i].type);
    cost += {1, static_cast<double>(bytes), bytes};
  }
  is_large = std::ranges::any_of(output_types, IsKeepable);
  int64_t largest_input = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (used[i])
      largest_input = std::max(largest_input, Product(inputs[i].sizes));
  }
  cost.expands = std::ranges::any_of(output_types, [&](const Type& type) {
    return IsKeepable(type) && largest_input < Product(type.sizes);
  });
}

}  // namespace tarry::frontend
