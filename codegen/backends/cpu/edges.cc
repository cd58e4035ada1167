#include "codegen/backends/cpu/edges.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/kernel/ir/expressions.h"
#include "codegen/kernel/ir/transforms.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using Kind = Expr::Kind;
using enum ScalarFunction;

// Gives what stands for `expr`, or `kNoExpr`. Its operands are already those of
// the kernel that `e` has `built` so far.
using Rewrite =
    llvm::function_ref<ExprId(Expressions& e, const Kernel& built,
                              llvm::ArrayRef<ExprId> loops, const Expr& expr)>;

llvm::SmallVector<Expressions::Term> TermsOf(const Expr& sum) {
  llvm::SmallVector<Expressions::Term> terms;
  for (auto [term, factor] : llvm::zip(sum.operands, sum.coefficients))
    terms.push_back({term, factor.value});
  return terms;
}

ExprId ConditionOf(Expressions& e, const Expr& load) {
  return load.operands.size() > 1 ? load.operands[1] : e.True();
}

ExprId Copy(Expressions& e, llvm::ArrayRef<ExprId> loops, const Expr& expr) {
  switch (expr.kind) {
    case Kind::kLoop:
      return loops[expr.id];
    case Kind::kAffine:
      return e.Affine(TermsOf(expr), expr.number.value);
    case Kind::kConstant:
      return e.Constant(expr.type, expr.number.value);
    case Kind::kLoad:
      return e.Load(expr.type, expr.id, expr.operands[0], ConditionOf(e, expr));
    case Kind::kApply:
      return e.Apply(expr.function, expr.type, expr.operands);
    case Kind::kReduce:
      return e.Reduce(expr.combiner, expr.reduced, expr.operands[0]);
  }
  llvm_unreachable("unknown kind of expression");
}

// Empty if `rewrite` changes nothing. The result is not canonical yet.
std::optional<Kernel> Rewritten(const Kernel& old, Rewrite rewrite) {
  if (!old.integers.empty()) return std::nullopt;
  Kernel kernel = old;
  kernel.exprs.clear();
  kernel.extents.clear();
  Expressions e(kernel);
  llvm::SmallVector<ExprId> loops;
  for (const Number& extent : old.extents)
    loops.push_back(e.AddLoop(extent.value));
  std::vector<ExprId> new_ids;
  bool has_changed = false;
  for (Expr expr : old.exprs) {
    for (ExprId& operand : expr.operands) operand = new_ids[operand];
    const ExprId id = rewrite(e, kernel, loops, expr);
    has_changed |= id != kNoExpr;
    new_ids.push_back(id != kNoExpr ? id : Copy(e, loops, expr));
  }
  if (!has_changed) return std::nullopt;
  for (Store& store : kernel.stores) {
    for (ExprId* id :
         {&store.value, &store.index, &store.valid, &store.checked}) {
      if (*id != kNoExpr) *id = new_ids[*id];
    }
  }
  return kernel;
}

bool IsTestOfPositions(const Kernel& kernel, const Expr& expr) {
  return expr.kind == Kind::kApply &&
         llvm::is_contained({kLt, kLe, kEq, kNe}, expr.function) &&
         llvm::all_of(expr.operands,
                      [&](ExprId id) { return kernel.FitsInt32(id); });
}

// Takes a `min` or a `max` with a constant off `id`, and gives that constant.
ExprId TakeBound(const Expressions& e, ScalarFunction function, ExprId& id) {
  const Expr& expr = e.expr(id);
  if (expr.kind != Kind::kApply || expr.function != function) return kNoExpr;
  const Expr& bound = e.expr(expr.operands[1]);
  if (bound.kind != Kind::kAffine || !bound.operands.empty()) return kNoExpr;
  id = expr.operands[0];
  return expr.operands[1];
}

ExprId Unclamped(Expressions& e, const Kernel& kernel, const Expr& load) {
  const int64_t offset = e.expr(load.operands[0]).number.value;
  auto terms = TermsOf(e.expr(load.operands[0]));
  for (Expressions::Term& term : terms) {
    ExprId position = term.expr;
    const ExprId high = TakeBound(e, kMin, position);
    const ExprId low = TakeBound(e, kMax, position);
    if (term.coefficient != 1 || !kernel.FitsInt32(position) ||
        (high != kNoExpr && low != kNoExpr &&
         e.expr(high).number.value < e.expr(low).number.value)) {
      continue;
    }
    const auto at = [&](ExprId place, ExprId condition) {
      term.expr = place;
      return e.Load(load.type, load.id, e.Affine(terms, offset),
                    e.And(ConditionOf(e, load), condition));
    };
    const auto in_order = [&](ExprId a, ExprId b) {
      return a == kNoExpr || b == kNoExpr ? e.True()
                                          : e.Apply(kLe, proto::BOOL, {a, b});
    };
    const ExprId above = in_order(low, position);
    const ExprId below = in_order(position, high);
    ExprId value = at(position, e.And(above, below));
    for (auto [bound, inside] : {std::pair(low, above), {high, below}}) {
      if (bound == kNoExpr) continue;
      value = e.Apply(kSelect, load.type, {inside, value, at(bound, e.True())});
    }
    return value;
  }
  return kNoExpr;
}

}  // namespace

void UnclampLoads(Kernel& kernel) {
  std::optional<Kernel> result = Rewritten(
      kernel, [](Expressions& e, const Kernel& built, auto, const Expr& expr) {
        // AVX2 has no masked loads of narrower elements.
        return expr.kind == Kind::kLoad && BytesOf(expr.type) >= 4
                   ? Unclamped(e, built, expr)
                   : kNoExpr;
      });
  if (result) Canonicalize(kernel = *std::move(result));
}

void JoinTestedLoops(Kernel& kernel, int64_t lanes) {
  const llvm::SmallVector<int> kept = LoopsIn(kernel.kept);
  if (kept.size() < 2 || kernel.extents[kept.back()].value >= lanes) return;
  const int outer = kept.end()[-2], inner = kept.back();
  const int64_t length = kernel.extents[inner].value;
  const auto join = [&](Expressions& e, const Kernel& built,
                        llvm::ArrayRef<ExprId> loops, const Expr& test) {
    if (!IsTestOfPositions(built, test) ||
        !llvm::is_contained({kLt, kLe}, test.function)) {
      return kNoExpr;
    }
    // The test is `gap < 0`.
    const ExprId gap = e.Affine({{test.operands[0]}, {test.operands[1], -1}},
                                test.function == kLe ? -1 : 0);
    const auto terms = TermsOf(e.expr(gap));
    if (e.expr(gap).free != SetOf(outer) || std::abs(terms[0].coefficient) != 1)
      return kNoExpr;
    const int64_t sign = terms[0].coefficient;
    return e.Apply(kLt, proto::BOOL,
                   {e.Affine({{gap, length}, {loops[inner], sign}},
                             sign < 0 ? length - 1 : 0),
                    e.Integer(0)});
  };
  std::optional<Kernel> result = Rewritten(kernel, join);
  if (!result) return;
  Canonicalize(*result);
  if (result->extents.size() < kernel.extents.size())
    kernel = *std::move(result);
}

void NarrowPositions(Kernel& kernel) {
  const auto narrow = [](Expressions& e, const Kernel& built, auto,
                         const Expr& expr) {
    const bool converts = expr.kind == Kind::kApply &&
                          expr.function == kConvert && IsFloat(expr.type) &&
                          built.FitsInt32(expr.operands[0]);
    if (!converts && !IsTestOfPositions(built, expr)) return kNoExpr;
    return e.Apply(expr.function, expr.type,
                   llvm::map_to_vector(expr.operands, [&](ExprId id) {
                     return e.Apply(kConvert, proto::I32, {id});
                   }));
  };
  if (std::optional<Kernel> result = Rewritten(kernel, narrow))
    Canonicalize(kernel = *std::move(result));
}

}  // namespace tarry
