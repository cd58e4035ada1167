// The builder's rule for `tarry.call`.

#include "codegen/direct/builder.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry::direct {

std::optional<llvm::SmallVector<Builder::Value>> Builder::AddCall(
    const RoutineCall& call, llvm::ArrayRef<Value> operands) {
  if (nests_.backend().Generates(call.routine)) return std::nullopt;
  ++primitives_;
  const auto is_empty = [](const auto& x) { return Product(x.sizes) == 0; };
  const bool is_void =
      llvm::all_of(call.results, is_empty) ||
      llvm::any_of(operands, [&](Value x) { return is_empty(values_[x]); });
  llvm::SmallVector<Tensor, 3> inputs, results;
  if (!is_void) {
    const size_t earlier = notes_.size();
    for (const Value operand : operands) {
      Tensor& input = inputs.emplace_back(Dense(values_[operand]));
      input.strides = DenseStrides<Shape>(input.sizes);
    }
    for (const auto& [type, sizes] : call.results)
      results.push_back(Allocate(type, sizes));
    proto::Step& step = Call(call.routine, inputs, results, call.work);
    for (const auto& [name, values] : call.parameters)
      SetParameter(step, name, values);
    for (auto [result, alias] :
         llvm::zip(instructions_.back().results, call.aliases)) {
      result.tied = static_cast<int32_t>(alias);
    }
    for (Note& note : llvm::drop_begin(notes_, earlier))
      note.origin = call.origin;
  }
  llvm::SmallVector<Value> values;
  for (auto [number, result] : llvm::enumerate(call.results)) {
    values.push_back(Keep(is_void || is_empty(result)
                              ? Filled(result.type, result.sizes, 0)
                              : results[number]));
  }
  return values;
}

}  // namespace tarry::direct
