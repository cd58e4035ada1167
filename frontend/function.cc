#include "frontend/function.h"

#include <algorithm>
#include <span>
#include <string_view>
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
    if (value < 0 || value >= so_far.first_step() + std::ssize(so_far.steps)) {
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

absl::StatusOr<Step> CopyStep(const tarry_step& source,
                              const Definition& so_far) {
  Step step{.primitive = CopyText(source.primitive)};
  ASSIGN_OR_RETURN(step.type, CopyType(source.type));
  ASSIGN_OR_RETURN(step.operands,
                   CopyOperands(source.operands, source.operand_count, so_far));
  ASSIGN_OR_RETURN(const auto attributes,
                   Items(source.attributes, source.attribute_count));
  for (const tarry_attribute& attribute : attributes) {
    ASSIGN_OR_RETURN(step.attributes.emplace_back(),
                     CopyAttribute(attribute, step.type.dtype));
  }
  return step;
}

// Such as the transpose of a weight, which is read where it lies.
bool OnlyRearranges(const Step& step, const Definition& definition) {
  return (step.primitive == "reindex" || step.primitive == "reshape") &&
         BytesOf(step.type) <= BytesOf(definition.TypeOf(step.operands[0]));
}

std::string_view TextOf(const Step& step, std::string_view name) {
  const auto found = std::ranges::find(step.attributes, name, &Attribute::name);
  if (found == step.attributes.end()) return "";
  const auto* text = std::get_if<std::string>(&found->value);
  return text != nullptr ? std::string_view(*text) : "";
}

bool ComparesFloats(const Step& step, const Definition& definition) {
  return step.primitive == "map" && step.type.dtype == proto::BOOL &&
         step.operands.size() == 2 &&
         IsFloat(definition.TypeOf(step.operands[0]).dtype);
}

bool AccumulatesFloats(const Step& step) {
  const std::string_view combiner = TextOf(step, "combiner");
  return IsFloat(step.type.dtype) &&
         (combiner == "add" || combiner == "mul" || step.primitive == "dot" ||
          step.primitive == "convolution" || step.primitive == "attention");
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
  for (const Step& step : definition.steps) {
    hasher.Add(step.primitive, step.type, step.attributes.size());
    AddOperands(step.operands, hasher);
    for (const Attribute& attribute : step.attributes) {
      hasher.Add(attribute.name, attribute.value.index());
      std::visit(add_value, attribute.value);
    }
  }
  return hasher.Finish();
}

}  // namespace

Type Definition::TypeOf(int32_t value) const {
  if (value >= first_step()) return steps[value - first_step()].type;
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
  ASSIGN_OR_RETURN(const auto steps, Items(source.steps, source.step_count));
  copy.steps.reserve(steps.size());
  for (const tarry_step& source_step : steps) {
    ASSIGN_OR_RETURN(Step step, CopyStep(source_step, copy));
    copy.steps.push_back(std::move(step));
  }
  ASSIGN_OR_RETURN(copy.outputs,
                   CopyOperands(source.outputs, source.output_count, copy));
  return copy;
}

Cost& Cost::operator+=(const Cost& other) {
  steps += other.steps;
  bytes += other.bytes;
  largest_bytes = std::max(largest_bytes, other.largest_bytes);
  expands = expands || other.expands;
  return *this;
}

Function::Function(Definition definition)
    : Definition(std::move(definition)),
      used(first_step() + steps.size()),
      fingerprint(FingerprintOf(*this)),
      name_hash(Hasher().Add(name).Finish().first) {
  for (int32_t output : outputs) {
    output_types.push_back(TypeOf(output));
    used[output] = true;
  }
  for (int64_t i = std::ssize(steps) - 1; i >= 0; --i) {
    if (!used[first_step() + i]) continue;
    for (int32_t operand : steps[i].operands) used[operand] = true;
    has_check = has_check || steps[i].is_check();
    compares = compares || ComparesFloats(steps[i], *this);
    accumulates = accumulates || AccumulatesFloats(steps[i]);
    const int64_t bytes =
        OnlyRearranges(steps[i], *this) ? 0 : BytesOf(steps[i].type);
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
