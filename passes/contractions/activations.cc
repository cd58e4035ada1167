#include "passes/contractions/activations.h"

#include <cmath>
#include <functional>
#include <numbers>
#include <utility>
#include <vector>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "passes/simplify/rules.h"

namespace tarry {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

// Whether all elements are one constant or one scalar.
bool IsUniform(Value value) {
  auto broadcast = value.getDefiningOp<ReindexOp>();
  return ConstantOf(value) ||
         (broadcast && TypeOf(broadcast.getInput()).getRank() == 0);
}

// A formula that a value may match. A number stands for that constant.
class Pattern {
 public:
  using Test = std::function<bool(Value)>;

  explicit Pattern(Test test) : test_(std::move(test)) {}
  Pattern(double number)  // NOLINT(google-explicit-constructor)
      : test_([number](Value value) {
          return IsFilledWith(value, static_cast<float>(number));
        }) {}

  bool operator()(Value value) const { return test_(value); }

 private:
  Test test_;
};

Pattern Apply(ScalarFunction function, std::vector<Pattern> operands) {
  return Pattern([function, operands = std::move(operands)](Value value) {
    MapOp map = MapOf(value, function);
    if (!map) return false;
    const bool commutes =
        llvm::is_contained({kAdd, kMul, kMin, kMax}, function);
    return llvm::all_of_zip(operands, map.getInputs(),
                            std::mem_fn(&Pattern::operator())) ||
           (commutes && operands[0](map.getOperand(1)) &&
            operands[1](map.getOperand(0)));
  });
}

Pattern operator+(const Pattern& a, const Pattern& b) {
  return Apply(kAdd, {a, b});
}
Pattern operator*(const Pattern& a, const Pattern& b) {
  return Apply(kMul, {a, b});
}
Pattern operator/(const Pattern& a, const Pattern& b) {
  return Apply(kDiv, {a, b});
}
Pattern operator|(const Pattern& a, const Pattern& b) {
  return Pattern([=](Value value) { return a(value) || b(value); });
}

// Matches a uniform value, and keeps it in `found`.
Pattern Uniform(Value& found) {
  return Pattern([&found](Value value) {
    if (IsUniform(value)) found = value;
    return IsUniform(value);
  });
}

std::optional<MatchedActivation> Recognize(Value input, Value result) {
  const Pattern x([input](Value value) { return value == input; });
  Value a, b;
  const auto as = [&](Activation::Kind kind,
                      llvm::SmallVector<Value, 2> arguments = {}) {
    return MatchedActivation{kind, std::move(arguments), result};
  };
  const Pattern above = Apply(kMax, {x, Uniform(a)});
  if (above(result)) return as(Activation::kClamp, {a, nullptr});
  if (Apply(kMin, {x, Uniform(b)})(result))
    return as(Activation::kClamp, {nullptr, b});
  if (Apply(kMin, {above, Uniform(b)})(result))
    return as(Activation::kClamp, {a, b});
  if (Apply(kSelect, {Apply(kLt, {0, x}), x, x * Uniform(a)})(result))
    return as(Activation::kLeakyRelu, {a});

  constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Pattern logistic = 1 + Apply(kExp, {Apply(kNeg, {x})});
  const Pattern cubic = 0.044715 * (x * x) * x | 0.044715 * (x * x * x) |
                        0.044715 * Apply(kPow, {x, 3});
  const auto gated = [&](const Pattern& gate) { return 0.5 * x * (1 + gate); };
  const std::pair<Activation::Kind, Pattern> formulas[] = {
      {Activation::kHardSwish,
       x * Apply(kMin, {Apply(kMax, {x + 3, 0}), 6}) / 6},
      {Activation::kSigmoid, 1 / logistic},
      {Activation::kSilu, x / logistic | x * (1 / logistic)},
      {Activation::kTanh, Apply(kTanh, {x})},
      {Activation::kGelu, gated(Apply(kErf, {x * std::sqrt(0.5)}))},
      {Activation::kTanhGelu, gated(Apply(kTanh, {kTanhScale * (x + cubic)}))}};
  for (const auto& [kind, formula] : formulas) {
    if (formula(result)) return as(kind);
  }
  return std::nullopt;
}

// Whether everything that `x` flows into ends in `result`.
bool FlowsOnlyInto(Value x, Value result, const llvm::SetVector<Value>& maps) {
  return x == result || llvm::all_of(x.getUsers(), [&](mlir::Operation* user) {
           auto map = llvm::dyn_cast<MapOp>(user);
           return map && !map->use_empty() && maps.contains(map) &&
                  FlowsOnlyInto(map, result, maps);
         });
}

}  // namespace

std::optional<MatchedActivation> MatchActivation(Value x) {
  constexpr size_t kMostMaps = 12;
  // The functions of `x` alone, each after its operands.
  llvm::SetVector<Value> maps;
  maps.insert(x);
  for (size_t i = 0; i < maps.size() && i < kMostMaps; ++i) {
    for (mlir::Operation* user : maps[i].getUsers()) {
      if (llvm::isa<MapOp>(user) &&
          llvm::all_of(user->getOperands(), [&](Value operand) {
            return maps.contains(operand) || IsUniform(operand);
          })) {
        maps.insert(user->getResult(0));
      }
    }
  }
  for (Value result : llvm::reverse(maps.getArrayRef().drop_front())) {
    if (!FlowsOnlyInto(x, result, maps)) continue;
    if (auto matched = Recognize(x, result)) return matched;
  }
  return std::nullopt;
}

}  // namespace tarry
