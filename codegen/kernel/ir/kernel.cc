#include "codegen/kernel/ir/kernel.h"

#include <bit>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

std::string Print(const Number& number) {
  return number.is_fixed() ? absl::StrCat(number.value)
                           : absl::StrCat("$", number.slot);
}

std::string Print(LoopSet loops) {
  return absl::StrCat("(", absl::StrJoin(LoopsIn(loops), " "), ")");
}

void AppendExpr(std::string& text, const Expr& expr) {
  switch (expr.kind) {
    using enum Expr::Kind;
    case kLoop:
      absl::StrAppend(&text, "loop ", expr.id);
      break;
    case kConstant:
      absl::StrAppend(&text, "bits ", Print(expr.number));
      break;
    case kAffine:
      text += Print(expr.number);
      for (auto [term, factor] : llvm::zip(expr.operands, expr.coefficients)) {
        absl::StrAppend(&text, " + ", Print(factor), " * %", term);
      }
      return;
    case kLoad:
      absl::StrAppend(&text, "load @", expr.id);
      break;
    case kApply:
      text += stringifyEnum(expr.function);
      break;
    case kReduce:
      text += stringifyEnum(expr.combiner);
      absl::StrAppend(&text, " over ", Print(expr.reduced));
      break;
  }
  for (ExprId operand : expr.operands) absl::StrAppend(&text, " %", operand);
}

}  // namespace

llvm::SmallVector<int> LoopsIn(LoopSet loops) {
  llvm::SmallVector<int> list;
  for (; loops != 0; loops &= loops - 1)
    list.push_back(std::countr_zero(loops));
  return list;
}

int64_t Kernel::Volume(LoopSet loops) const {
  int64_t volume = 1;
  for (int loop : LoopsIn(loops)) volume *= extents[loop].value;
  return volume;
}

int Kernel::LongestOf(LoopSet loops) const {
  const llvm::SmallVector<int> list = LoopsIn(loops);
  return *llvm::max_element(
      list, [&](int a, int b) { return extents[a].value < extents[b].value; });
}

bool Kernel::Has(Store::Kind kind) const {
  return llvm::any_of(stores, [&](const Store& s) { return s.kind == kind; });
}

bool Kernel::HasCheck() const {
  return llvm::any_of(stores,
                      [](const Store& s) { return s.valid != kNoExpr; });
}

std::optional<Number> Kernel::StrideOf(ExprId index, int loop) const {
  Number stride;
  for (auto [term, coefficient] :
       llvm::zip(exprs[index].operands, exprs[index].coefficients)) {
    if ((exprs[term].free & SetOf(loop)) == 0) continue;
    if (exprs[term].kind != Expr::Kind::kLoop) return std::nullopt;
    stride = coefficient;
  }
  return stride;
}

bool Kernel::FitsInt32(ExprId id) const {
  const Expr& sum = exprs[id];
  if (sum.kind != Expr::Kind::kAffine) return false;
  const auto size = [](const Number& number) {
    return number.is_fixed() ? std::abs(static_cast<double>(number.value))
                             : HUGE_VAL;
  };
  double bound = size(sum.number);
  for (auto [term, factor] : llvm::zip(sum.operands, sum.coefficients)) {
    if (exprs[term].kind != Expr::Kind::kLoop) return false;
    bound += size(factor) * size(extents[exprs[term].id]);
  }
  return bound < std::numeric_limits<int32_t>::max();
}

bool Kernel::WalksAsOne(ExprId id, int outer, int inner) const {
  const Expr& expr = exprs[id];
  int64_t excess = 0;
  for (auto [term, factor] : llvm::zip(expr.operands, expr.coefficients)) {
    if (exprs[term].kind != Expr::Kind::kLoop) continue;
    if (exprs[term].id == outer) excess += factor.value;
    if (exprs[term].id == inner) excess -= factor.value * extents[inner].value;
  }
  return excess == 0;
}

std::string Kernel::ToString() const {
  std::string text = "extents";
  for (const Number& extent : extents)
    absl::StrAppend(&text, " ", Print(extent));
  absl::StrAppend(&text, ", kept ", Print(kept), ", inner ", Print(inner));
  if (split) {
    absl::StrAppend(&text, ", loop ", split->chunk_loop, " counts chunks of ",
                    Print(split->chunk_size), " of loop ", split->loop);
  }
  for (auto [id, expr] : llvm::enumerate(exprs)) {
    absl::StrAppend(&text, "\n%", id, ": ", proto::DType_Name(expr.type),
                    " = ");
    AppendExpr(text, expr);
  }
  for (const Store& store : stores) {
    constexpr const char* kVerbs[] = {"write", "scatter", "scan", "sum"};
    absl::StrAppend(&text, store.inner ? "\n  " : "\n",
                    kVerbs[static_cast<int>(store.kind)], " ",
                    std::string_view(stringifyEnum(store.combiner)), " @",
                    store.buffer, " %", store.index, " = %", store.value);
    if (store.valid != kNoExpr) absl::StrAppend(&text, " check %", store.valid);
    if (store.checked != kNoExpr)
      absl::StrAppend(&text, " of %", store.checked);
  }
  if (guard != kNoExpr) absl::StrAppend(&text, " if %", guard);
  return text + "\n";
}

}  // namespace tarry
