// Straight-line programs in the primitives, as plain data.

#ifndef TARRY_FRONTEND_RECORD_FUNCTION_H_
#define TARRY_FRONTEND_RECORD_FUNCTION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "frontend/api/api.h"
#include "frontend/record/types.h"
#include "ir/op_table.h"

namespace tarry::frontend {

// The bits of one element of an op's dtype.
enum class Element : uint64_t {};

struct Attribute {
  std::string name;
  std::variant<int64_t, Sizes, std::string, Element> value;
};

using Operands = absl::InlinedVector<int32_t, 4>;

struct PrimitiveOp {
  std::string primitive;
  Type type;
  Operands operands;
  std::vector<Attribute> attributes;

  OpKinds kinds() const { return KindsOf(primitive); }
  bool is_check() const { return primitive == "check"; }
  // Empty unless the attribute `name` is a text.
  std::string_view TextOf(std::string_view name) const;
};

// As `tarry_definition`.
struct Definition {
  std::string name;
  std::vector<Type> inputs;
  std::vector<DType> scalars;
  std::vector<PrimitiveOp> ops;
  Operands outputs;
  // Whether the scalars are the offsets of views.
  bool takes_offsets = false;

  int32_t first_op() const {
    return static_cast<int32_t>(inputs.size() + scalars.size());
  }
  Type TypeOf(int32_t value) const;
};

// Checks types and value numbers. The primitives' own rules are in to_mlir.h.
absl::StatusOr<Definition> CopyDefinition(const tarry_definition& source);

// Smaller values are not worth keeping as expressions.
inline bool IsKeepable(const Type& type) {
  return Product(type.sizes) >= (int64_t{1} << 22);
}

// The cost of running the primitives one by one, unfused.
struct Cost {
  int64_t ops = 0;
  double bytes = 0;  // Of all results.
  int64_t largest_bytes = 0;
  // Whether a call makes a value that may be kept as an expression.
  bool expands = false;

  Cost& operator+=(const Cost& other);
};

// A definition, and what recording needs to know of it.
struct Function : Definition {
  explicit Function(Definition definition);

  // Whether output `index` is an input, unchanged.
  bool Forwards(size_t index) const {
    return outputs[index] < std::ssize(inputs);
  }

  std::vector<Type> output_types;
  // For each value, whether an output depends on it.
  std::vector<bool> used;
  bool has_check = false;
  // Whether it has a product or a lookup, as layers with weights do.
  bool is_layer = false;
  bool forwards = false;  // Whether any output is an input.
  // If it ends with a `place`, the sharding that this asks for.
  std::optional<Sharding> hint;
  // A collective runs exactly once and in program order, even if its output is
  // dead.
  bool is_collective = false;
  bool is_large = false;  // Whether an output `IsKeepable`.
  bool compares = false;  // Whether an op compares floats.
  // Whether an op combines many floats in an order that affects the rounding.
  bool accumulates = false;
  Cost cost;
  Fingerprint fingerprint;  // Of everything but the name.
  uint64_t name_hash = 0;
};

using FunctionPtr = std::shared_ptr<const Function>;

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_FUNCTION_H_
