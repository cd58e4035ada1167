#include "codegen/kernel/ir/expressions.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

namespace tarry {

using Kind = Expr::Kind;
using enum ScalarFunction;

ExprId Expressions::Intern(Expr expr, Interval range) {
  for (ExprId operand : expr.operands) expr.free |= kernel_.exprs[operand].free;
  expr.free &= ~expr.reduced;
  const auto [entry, is_new] =
      interned_.try_emplace(expr, static_cast<ExprId>(kernel_.exprs.size()));
  if (is_new) {
    kernel_.exprs.push_back(std::move(expr));
    ranges_.push_back(range);
  }
  return entry->second;
}

std::optional<int64_t> Expressions::ValueOf(ExprId id) const {
  if (ranges_[id].low != ranges_[id].high) return std::nullopt;
  return ranges_[id].low;
}

ExprId Expressions::AddLoop(int64_t extent) {
  const int loop = static_cast<int>(kernel_.extents.size());
  kernel_.extents.push_back({extent});
  return Intern({.kind = Kind::kLoop, .id = loop, .free = SetOf(loop)},
                {0, extent - 1});
}

// Integers wrap, as they do in the kernel.
static int64_t MultiplyAdd(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * b + c);
}

void Expressions::Expand(Term term, Terms& terms, int64_t& offset) const {
  const Expr& sum = expr(term.expr);
  if (sum.kind == Kind::kAffine) {
    offset = MultiplyAdd(sum.number.value, term.coefficient, offset);
    for (auto [part, factor] : llvm::zip(sum.operands, sum.coefficients)) {
      Expand({part, MultiplyAdd(factor.value, term.coefficient, 0)}, terms,
             offset);
    }
    return;
  }
  auto* same = llvm::partition_point(
      terms, [&](const Term& other) { return other.expr < term.expr; });
  if (same == terms.end() || same->expr != term.expr) {
    same = terms.insert(same, {term.expr, 0});
  }
  same->coefficient = MultiplyAdd(term.coefficient, 1, same->coefficient);
  if (same->coefficient == 0) terms.erase(same);
}

// Turns one (x / c) * c + x % c back into x.
bool Expressions::Rejoin(Terms& terms, int64_t& offset) const {
  const auto is = [&](const Term& term, ScalarFunction function) {
    return expr(term.expr).kind == Kind::kApply &&
           expr(term.expr).function == function;
  };
  for (const Term low : terms) {
    if (!is(low, kRem)) continue;
    const auto& operands = expr(low.expr).operands;
    const int64_t divisor = ValueOf(operands[1]).value_or(0);
    for (const Term high : terms) {
      if (is(high, kDiv) && expr(high.expr).operands == operands &&
          high.coefficient == MultiplyAdd(low.coefficient, divisor, 0)) {
        llvm::erase_if(terms, [&](const Term& term) {
          return term.expr == low.expr || term.expr == high.expr;
        });
        Expand({operands[0], low.coefficient}, terms, offset);
        return true;
      }
    }
  }
  return false;
}

ExprId Expressions::Affine(llvm::ArrayRef<Term> parts, int64_t offset) {
  Terms terms;
  for (Term part : parts) Expand(part, terms, offset);
  while (Rejoin(terms, offset)) {
  }
  Expr sum{.kind = Kind::kAffine, .number = {offset}};
  Interval range{offset, offset};
  bool overflows = false;
  for (auto [term, coefficient] : terms) {
    sum.operands.push_back(term);
    sum.coefficients.push_back({coefficient});
    int64_t a = 0, b = 0;
    overflows = overflows ||
                llvm::MulOverflow(ranges_[term].low, coefficient, a) ||
                llvm::MulOverflow(ranges_[term].high, coefficient, b) ||
                llvm::AddOverflow(range.low, std::min(a, b), range.low) ||
                llvm::AddOverflow(range.high, std::max(a, b), range.high);
  }
  return Intern(std::move(sum), overflows ? Interval() : range);
}

ExprId Expressions::Constant(proto::DType type, int64_t bits) {
  if (type == proto::I64) return Integer(bits);
  return Intern({.kind = Kind::kConstant, .type = type, .number = {bits}},
                type == proto::BOOL ? Interval{bits, bits} : Interval());
}

ExprId Expressions::Constant(mlir::TypedAttr value) {
  const proto::DType type = DTypeOf(value.getType());
  if (auto integer = llvm::dyn_cast<mlir::IntegerAttr>(value)) {
    return Constant(type,
                    static_cast<int64_t>(integer.getValue().getZExtValue()));
  }
  const double real = llvm::cast<mlir::FloatAttr>(value).getValueAsDouble();
  return Constant(type, type == proto::F64 ? std::bit_cast<int64_t>(real)
                                           : std::bit_cast<uint32_t>(
                                                 static_cast<float>(real)));
}

ExprId Expressions::Load(proto::DType type, int buffer, ExprId index,
                         ExprId condition) {
  Expr load{
      .kind = Kind::kLoad, .type = type, .id = buffer, .operands = {index}};
  if (ValueOf(condition) != 1) load.operands.push_back(condition);
  return Intern(std::move(load), {});
}

// For operands of type i64 or bool.
std::optional<ExprId> Expressions::Fold(ScalarFunction function,
                                        llvm::ArrayRef<ExprId> operands) {
  if (operands.size() != 2) return std::nullopt;
  const ExprId x = operands[0], y = operands[1];
  const Interval a = ranges_[x], b = ranges_[y];
  if (expr(x).type == proto::BOOL) {
    if (function != kAnd) return std::nullopt;
    if (ValueOf(x)) return a.low != 0 ? y : x;
    if (ValueOf(y)) return b.low != 0 ? x : y;
    return std::nullopt;
  }
  if (function == kAdd || function == kSub) {
    return Affine({{x}, {y, function == kAdd ? 1 : -1}});
  }
  if (function == kMul && ValueOf(y)) return Affine({{x, b.low}});
  if (function == kMul && ValueOf(x)) return Affine({{y, a.low}});
  if (function == kMin || function == kMax) {
    if (a.high <= b.low) return function == kMin ? x : y;
    if (b.high <= a.low) return function == kMin ? y : x;
  }
  if (function == kLt || function == kLe) {
    if (function == kLt ? a.high < b.low : a.high <= b.low) return True();
    if (function == kLt ? a.low >= b.high : a.low > b.high) {
      return Constant(proto::BOOL, 0);
    }
  }
  return std::nullopt;
}

Expressions::Interval Expressions::RangeOf(
    ScalarFunction function, llvm::ArrayRef<ExprId> operands) const {
  if (operands.size() < 2) return {};
  const Interval a = ranges_[operands.take_back(2)[0]];
  const Interval b = ranges_[operands.back()];
  const bool divides = b.low == b.high && b.low > 0;
  if (function == kMin)
    return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (function == kMax)
    return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (function == kSelect) {
    return {std::min(a.low, b.low), std::max(a.high, b.high)};
  }
  if (function == kDiv && divides) return {a.low / b.low, a.high / b.low};
  if (function == kRem && divides)
    return {a.low < 0 ? 1 - b.low : 0, b.low - 1};
  return {};
}

ExprId Expressions::Apply(ScalarFunction function, proto::DType type,
                          llvm::ArrayRef<ExprId> operands) {
  if (function == kSelect) {
    if (auto chosen = ValueOf(operands[0])) return operands[*chosen ? 1 : 2];
  }
  const proto::DType from = expr(operands.back()).type;
  if (function == kConvert && from == type) return operands[0];
  if (from == proto::I64 || from == proto::BOOL) {
    if (std::optional<ExprId> folded = Fold(function, operands)) return *folded;
  }
  const bool ranged = type == proto::I64 && from == proto::I64;
  const Interval range = ranged ? RangeOf(function, operands) : Interval();
  if (range.low == range.high) return Integer(range.low);
  return Intern({.kind = Kind::kApply,
                 .type = type,
                 .operands = {operands.begin(), operands.end()},
                 .function = function},
                range);
}

ExprId Expressions::Reduce(Combiner combiner, LoopSet loops, ExprId operand) {
  if (loops == 0) return operand;
  const proto::DType type = expr(operand).type;
  const ExprId wide =
      Intern({.kind = Kind::kReduce,
              .type = Widened(type),
              .operands = {Apply(kConvert, Widened(type), operand)},
              .combiner = combiner,
              .reduced = loops},
             {});
  return Apply(kConvert, type, wide);
}

std::pair<ExprId, ExprId> Expressions::DivMod(ExprId index, int64_t divisor) {
  if (divisor == 1) return {index, Integer(0)};
  const Expr sum = expr(Affine({{index}}));
  Terms multiples, others;
  for (auto [term, coefficient] : llvm::zip(sum.operands, sum.coefficients)) {
    if (coefficient.value % divisor == 0) {
      multiples.push_back({term, coefficient.value / divisor});
    } else {
      others.push_back({term, coefficient.value});
    }
  }
  // Move whole multiples of the divisor out, so that the rest is not negative.
  ExprId rest = Affine(others, sum.number.value);
  // Only within this limit do sums and products with sizes stay exact.
  constexpr int64_t kLimit = int64_t{1} << 48;
  if (ranges_[rest].low <= -kLimit || ranges_[rest].high >= kLimit) {
    multiples.clear();
    rest = index;
  } else {
    const int64_t carry = llvm::divideFloorSigned(ranges_[rest].low, divisor);
    multiples.push_back({Integer(carry)});
    rest = Affine({{rest}}, -carry * divisor);
    if (ranges_[rest].high < divisor) return {Affine(multiples), rest};
  }
  for (auto [term, coefficient] : others) {
    if (expr(term).kind == Kind::kLoop && divisor % coefficient == 0) {
      wanted_cuts_.push_back({expr(term).id, divisor / std::abs(coefficient)});
    }
  }
  multiples.push_back({Apply(kDiv, proto::I64, {rest, Integer(divisor)})});
  return {Affine(multiples), Apply(kRem, proto::I64, {rest, Integer(divisor)})};
}

ExprId Expressions::Clamp(ExprId index, int64_t size) {
  const ExprId positive = Apply(kMax, proto::I64, {index, Integer(0)});
  return Apply(kMin, proto::I64, {positive, Integer(size - 1)});
}

ExprId Expressions::Within(ExprId index, int64_t size) {
  const ExprId above = Apply(kLe, proto::BOOL, {Integer(0), index});
  return And(above, Apply(kLt, proto::BOOL, {index, Integer(size)}));
}

}  // namespace tarry
