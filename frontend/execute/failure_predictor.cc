#include "frontend/execute/failure_predictor.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"

namespace tarry::frontend {
namespace {

// Larger uploads would take too long. Most floats are inputs, not labels.
constexpr int64_t kMostIntegers = 1 << 18, kMostFloats = 1 << 10;

template <typename T>
Extremes Scan(const void* data, int64_t count) {
  const auto element = [&](int64_t i) {
    T x;
    std::memcpy(&x, static_cast<const std::byte*>(data) + i * sizeof(T),
                sizeof(T));
    return x;
  };
  T least = element(0), most = least;
  for (int64_t i = 1; i < count; ++i) {
    least = std::min(least, element(i));
    most = std::max(most, element(i));
  }
  T next_least = most, next_most = least;
  for (int64_t i = 0; i < count; ++i) {
    const T x = element(i);
    next_least = std::min(next_least, x == least ? most : x);
    next_most = std::max(next_most, x == most ? least : x);
  }
  return {static_cast<double>(least), static_cast<double>(next_least),
          static_cast<double>(next_most), static_cast<double>(most)};
}

// A tensor that is filled with the element that has these bits.
std::optional<Extremes> Filled(uint64_t bits, DType dtype) {
  const std::unique_ptr<Extremes> extremes = ExtremesOf({dtype, {}}, &bits);
  return extremes ? std::optional(*extremes) : std::nullopt;
}

using ScalarFunction = double (*)(double, double, double);

// Null for a function that is not followed. Booleans are 0 and 1.
ScalarFunction FunctionOf(const PrimitiveOp& map) {
  using D = double;
  using Table = absl::flat_hash_map<std::string_view, ScalarFunction>;
  static const Table& logic =
      *new Table{{"convert", [](D a, D, D) -> D { return a != 0; }},
                 {"not", [](D a, D, D) -> D { return a == 0; }},
                 {"and", [](D a, D b, D) -> D { return a != 0 && b != 0; }},
                 {"or", [](D a, D b, D) -> D { return a != 0 || b != 0; }},
                 {"eq", [](D a, D b, D) -> D { return a == b; }},
                 {"ne", [](D a, D b, D) -> D { return a != b; }},
                 {"lt", [](D a, D b, D) -> D { return a < b; }},
                 {"le", [](D a, D b, D) -> D { return a <= b; }}};
  static const Table& arithmetic =
      *new Table{{"convert", [](D a, D, D) { return a; }},
                 {"add", [](D a, D b, D) { return a + b; }},
                 {"sub", [](D a, D b, D) { return a - b; }},
                 {"mul", [](D a, D b, D) { return a * b; }},
                 {"min", [](D a, D b, D) { return std::min(a, b); }},
                 {"max", [](D a, D b, D) { return std::max(a, b); }},
                 {"select", [](D a, D b, D c) { return a != 0 ? b : c; }}};
  const Table& table = map.type.dtype == proto::BOOL ? logic : arithmetic;
  const auto found = table.find(map.TextOf("function"));
  return found != table.end() ? found->second : nullptr;
}

// Runs an op as if each operand were filled with one of its extremes.
std::optional<Extremes> Evaluate(
    const PrimitiveOp& op, std::span<const std::optional<Extremes>> values) {
  const std::string_view primitive = op.primitive;
  if (op.operands.empty()) {
    if (primitive != "constant") return std::nullopt;
    const auto* element = std::get_if<Element>(&op.attributes[0].value);
    return element ? Filled(static_cast<uint64_t>(*element), op.type.dtype)
                   : std::nullopt;
  }
  const std::optional<Extremes>& first = values[op.operands[0]];
  // Of a condition with many parts, one part is enough to fail a check.
  if (op.type.dtype == proto::BOOL) {
    if (primitive == "reduce") return first;
    if (primitive == "map" && op.TextOf("function") == "and" &&
        !(first && values[op.operands[1]])) {
      return first ? first : values[op.operands[1]];
    }
  }
  if (!first) return std::nullopt;
  if (primitive != "map") {
    // These yield some of their first operand's elements, unchanged.
    const bool selects = op.kinds().movement || op.is_check() ||
                         primitive == "gather" || primitive == "place";
    return selects ? first : std::nullopt;
  }
  Extremes operands[3] = {}, result;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    if (!values[op.operands[i]]) return std::nullopt;
    operands[i] = *values[op.operands[i]];
  }
  const ScalarFunction function = FunctionOf(op);
  if (function == nullptr) return std::nullopt;
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] = function(operands[0][i], operands[1][i], operands[2][i]);
    if (!IsFloat(op.type.dtype)) result[i] = std::trunc(result[i]);
  }
  return result;
}

// Gives the outputs of `node` their extremes. Returns whether a check fails.
bool Propagate(const Tape& tape, const TapeNode& node) {
  const Function& function = *node.function;
  absl::InlinedVector<std::optional<Extremes>, 64> values;
  for (const ValuePtr& input : tape.InputsOf(node)) {
    values.push_back(input && input->extremes ? std::optional(*input->extremes)
                                              : std::nullopt);
  }
  for (size_t i = 0; i < function.scalars.size(); ++i) {
    values.push_back(Filled(tape.ScalarsOf(node)[i], function.scalars[i]));
  }
  bool fails = false;
  for (const PrimitiveOp& op : function.ops) {
    if (op.is_check() && values[op.operands[1]]) {
      fails |= std::ranges::count(*values[op.operands[1]], 0) > 0;
    }
    values.push_back(Evaluate(op, values));
  }
  for (size_t i = 0; i < function.outputs.size(); ++i) {
    const ValuePtr& output = tape.OutputsOf(node)[i];
    if (const auto& extremes = values[function.outputs[i]];
        output && extremes) {
      output->extremes = std::make_unique<Extremes>(*extremes);
    }
  }
  return fails;
}

// Floats are followed through views alone, which keeps a long loop over small
// tensors from being run on the host as well.
bool IsWorthPropagating(const Tape& tape, const TapeNode& node) {
  const Function& function = *node.function;
  const auto inputs = tape.InputsOf(node);
  if (function.has_check) {
    return std::ranges::any_of(
        inputs, [](const ValuePtr& input) { return input && input->extremes; });
  }
  const bool is_view = function.takes_offsets || function.ops.size() == 1;
  return std::ranges::all_of(inputs, [&](const ValuePtr& input) {
    return !input ||
           (input->extremes && (is_view || !IsFloat(input->type.dtype)));
  });
}

}  // namespace

std::unique_ptr<Extremes> ExtremesOf(const Type& type, const void* data) {
  const int64_t count = Product(type.sizes);
  if (count == 0 ||
      count > (IsFloat(type.dtype) ? kMostFloats : kMostIntegers)) {
    return nullptr;
  }
  const auto scan = [&]<typename T>(T) {
    return std::make_unique<Extremes>(Scan<T>(data, count));
  };
  switch (type.dtype) {
    case proto::BOOL:
    case proto::U8:
      return scan(uint8_t{});
    case proto::I32:
      return scan(int32_t{});
    case proto::I64:
      return scan(int64_t{});
    case proto::F32:
      return scan(float{});
    case proto::F64:
      return scan(double{});
    default:
      return nullptr;
  }
}

void FailurePredictor::Examine(const Tape& tape) {
  bytes_ = std::max(bytes_, tape.bytes());
  for (const TapeNode& node : tape.nodes()) {
    if (IsWorthPropagating(tape, node))
      check_may_fail_ |= Propagate(tape, node);
  }
}

void FailurePredictor::NoteOutcome(bool failed) {
  if (!failed) most_bytes_ = std::max(most_bytes_, bytes_);
  bytes_ = 0;
  check_may_fail_ = false;
}

}  // namespace tarry::frontend
