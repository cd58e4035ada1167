#include "frontend/record/instructions.h"

#include <algorithm>
#include <cstdint>
#include <variant>

#include "ir/scalar_function.h"
#include "support/recompute.h"
#include "support/routines.h"

namespace tarry::frontend {
namespace {

double CountOf(const Type& type) {
  return static_cast<double>(Product(type.sizes));
}

// The terms of the sum that gives one element of a convolution, or of a
// transposed one. The second operand of either is the filter.
int64_t LengthOfConvolution(const PrimitiveOp& op, const Type& filter) {
  const auto dims =
      std::ranges::find(op.attributes, "filter_dims", &Attribute::name);
  const int64_t channels =
      filter.sizes[std::get<Sizes>(dims->value)[op.TextOf("kind") == "input"]];
  return Product(filter.sizes) / std::max<int64_t>(channels, 1);
}

double InstructionsOf(const PrimitiveOp& op, const Function& function) {
  const auto operand = [&](int i) { return function.TypeOf(op.operands[i]); };
  const double count = CountOf(op.type);
  if (op.primitive == "reduce") return CountOf(operand(0));
  if (op.primitive == "dot")
    return count * InstructionsOfDot(operand(0).sizes.back());
  if (op.primitive == "convolution")
    return count * InstructionsOfDot(LengthOfConvolution(op, operand(1)));
  // It has two products, each about as long as the number of keys.
  if (op.primitive == "attention")
    return 2 * count * InstructionsOfDot(operand(kAttentionKey).sizes[1]);
  if (op.primitive != "map") return 0;
  const auto scalar = symbolizeScalarFunction(op.TextOf("function"));
  return count * (scalar ? SignatureOf(*scalar).cost : 1);
}

}  // namespace

double InstructionsOf(const Function& function) {
  double instructions = 0;
  for (const PrimitiveOp& op : function.ops)
    instructions += InstructionsOf(op, function);
  return instructions;
}

}  // namespace tarry::frontend
