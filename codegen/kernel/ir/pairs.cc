#include "codegen/kernel/ir/pairs.h"

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/kernel/ir/transforms.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "support/recompute.h"

namespace tarry {
namespace {

using Kind = Expr::Kind;

// Fewer pairs are not worth a kernel of their own.
constexpr int64_t kLeastPairs = 1 << 18;
// Bounds the compile time.
constexpr size_t kMostExprs = 2048;

// Fully unrolls one loop.
class Unroller {
 public:
  Unroller(Kernel& kernel, int loop)
      : kernel_(kernel),
        loop_(loop),
        extent_(kernel.extents[loop].value),
        old_(std::exchange(kernel.exprs, {})) {}

  void Run() {
    for (const Expr& expr : old_) copies_.push_back(CopiesOf(expr));
    const bool is_kept = (kernel_.kept & SetOf(loop_)) != 0;
    for (Store store : std::exchange(kernel_.stores, {})) {
      const ExprId index = store.index, value = store.value;
      for (int64_t point = 0; point < (is_kept ? extent_ : 1); ++point) {
        store.index = At(index, point);
        store.value = At(value, point);
        kernel_.stores.push_back(store);
      }
    }
    kernel_.kept &= ~SetOf(loop_);
    kernel_.inner &= ~SetOf(loop_);
    Canonicalize(kernel_);
  }

 private:
  // An expression's copies: one per point, one for all, or none (the counter).
  using Copies = llvm::SmallVector<ExprId, 1>;

  ExprId At(ExprId old, int64_t point) const {
    return copies_[old][copies_[old].size() == 1 ? 0 : point];
  }

  ExprId Intern(Expr expr) {
    expr.free = 0;
    const auto [entry, is_new] =
        known_.try_emplace(expr, static_cast<ExprId>(kernel_.exprs.size()));
    if (is_new) kernel_.exprs.push_back(std::move(expr));
    return entry->second;
  }

  Copies CopiesOf(const Expr& expr) {
    if (expr.kind == Kind::kLoop && expr.id == loop_) return {};
    if ((expr.reduced & SetOf(loop_)) != 0) return {Fold(expr)};
    const bool varies = llvm::any_of(
        expr.operands, [&](ExprId id) { return copies_[id].size() != 1; });
    Copies copies;
    for (int64_t point = 0; point < (varies ? extent_ : 1); ++point) {
      Expr copy = expr;
      for (int64_t i = std::ssize(expr.operands) - 1; i >= 0; --i) {
        if (!copies_[expr.operands[i]].empty()) {
          copy.operands[i] = At(expr.operands[i], point);
          continue;
        }
        copy.number.value += point * expr.coefficients[i].value;
        copy.operands.erase(copy.operands.begin() + i);
        copy.coefficients.erase(copy.coefficients.begin() + i);
      }
      copies.push_back(Intern(std::move(copy)));
    }
    return copies;
  }

  // Unrolls a reduction, with the loop's order and fused multiply-adds.
  ExprId Fold(Expr reduction) {
    const ExprId term = reduction.operands[0];
    ExprId total = At(term, 0);
    for (int64_t point = 1; point < extent_; ++point) {
      Expr next{.kind = Kind::kApply,
                .type = reduction.type,
                .operands = {total, At(term, point)},
                .function = FunctionOf(reduction.combiner)};
      if (IsDotProduct(reduction, old_[term])) {
        next.function = ScalarFunction::kFma;
        next.operands = {At(old_[term].operands[0], point),
                         At(old_[term].operands[1], point), total};
      }
      total = Intern(std::move(next));
    }
    reduction.reduced &= ~SetOf(loop_);
    reduction.operands = {total};
    return reduction.reduced == 0 ? total : Intern(std::move(reduction));
  }

  Kernel& kernel_;
  const int loop_;
  const int64_t extent_;
  const std::vector<Expr> old_;
  std::vector<Copies> copies_;  // By old expression.
  absl::flat_hash_map<Expr, ExprId> known_;
};

bool DependsOnBoth(const Expr& expr, Pairs pairs) {
  const LoopSet both = SetOf(pairs.row) | SetOf(pairs.column);
  return (expr.free & both) == both;
}

bool ArePairs(const Kernel& kernel, Pairs pairs) {
  const int64_t rows = kernel.extents[pairs.row].value;
  const int64_t columns = kernel.extents[pairs.column].value;
  return rows > kLongestUnrolledLoop && columns > kLongestUnrolledLoop &&
         rows * columns >= kLeastPairs &&
         llvm::none_of(kernel.exprs, [&](const Expr& expr) {
           return expr.kind == Kind::kLoad && DependsOnBoth(expr, pairs);
         });
}

bool OnlyWritesKeptPoints(const Kernel& kernel) {
  return !kernel.HasCheck() &&
         llvm::none_of(kernel.stores, [](const Store& s) { return s.inner; });
}

// A kept loop is worth unrolling only if its points share some work.
bool ShouldUnroll(const Kernel& kernel, int loop, Pairs pairs) {
  const int64_t extent = kernel.extents[loop].value;
  size_t exprs = 0;
  bool shares = false;
  for (const Expr& expr : kernel.exprs) {
    const bool varies = ((expr.free | expr.reduced) & SetOf(loop)) != 0;
    exprs += varies ? extent : 1;
    shares = shares || (!varies && DependsOnBoth(expr, pairs));
  }
  return extent <= kLongestUnrolledLoop && exprs <= kMostExprs &&
         ((kernel.kept & SetOf(loop)) == 0 || (shares && kernel.inner != 0));
}

// Unrolling renumbers the loops, so `find` runs again after each. An unrolling
// after which `find` fails, because loops were collapsed, is discarded.
std::optional<Pairs> UnrollShortLoops(
    Kernel& kernel,
    llvm::function_ref<std::optional<Pairs>(const Kernel&)> find) {
  std::optional<Pairs> pairs = find(kernel);
  for (int loop = static_cast<int>(kernel.extents.size()) - 1;
       pairs && loop >= 0; --loop) {
    if (loop >= std::ssize(kernel.extents) ||
        !ShouldUnroll(kernel, loop, *pairs)) {
      continue;
    }
    Kernel unrolled = kernel;
    Unroller(unrolled, loop).Run();
    if (const std::optional<Pairs> found = find(unrolled)) {
      kernel = std::move(unrolled);
      pairs = found;
    }
  }
  return pairs;
}

}  // namespace

std::optional<Pairs> PrepareReduction(Kernel& kernel) {
  if (!OnlyWritesKeptPoints(kernel)) return std::nullopt;
  return UnrollShortLoops(kernel, [](const Kernel& k) -> std::optional<Pairs> {
    if (k.kept == 0 || k.inner == 0) return std::nullopt;
    const Pairs pairs = {k.LongestOf(k.kept), k.LongestOf(k.inner)};
    return ArePairs(k, pairs) ? std::optional(pairs) : std::nullopt;
  });
}

std::optional<Pairs> PrepareMap(Kernel& kernel) {
  if (!OnlyWritesKeptPoints(kernel) || kernel.inner != 0) return std::nullopt;
  return UnrollShortLoops(kernel, [](const Kernel& k) -> std::optional<Pairs> {
    const llvm::SmallVector<int> loops = LoopsIn(k.kept);
    if (loops.size() < 2) return std::nullopt;
    const Pairs pairs = {loops.back(), loops.end()[-2]};
    const auto is_gathered = [&](const Expr& expr) {
      if (expr.kind != Kind::kLoad) return false;
      const auto stride = k.StrideOf(expr.operands[0], pairs.row);
      return stride != Number{0} && stride != Number{1};
    };
    // Keeping a row in registers pays only if loading it needs a gather.
    return ArePairs(k, pairs) && llvm::any_of(k.exprs, is_gathered)
               ? std::optional(pairs)
               : std::nullopt;
  });
}

llvm::SmallVector<ExprId> ColumnInputs(const Kernel& kernel, Pairs pairs) {
  const LoopSet allowed =
      (kernel.kept & ~SetOf(pairs.row)) | SetOf(pairs.column);
  std::vector<bool> from_memory;
  llvm::SmallVector<ExprId> inputs;
  for (const Expr& expr : kernel.exprs) {
    bool loads = expr.kind == Kind::kLoad;
    const bool is_for_rows =
        (expr.free & ~allowed) != 0 || kernel.IsInnerReduction(expr);
    for (ExprId id : expr.operands) {
      const LoopSet free = kernel.exprs[id].free;
      loads = loads || from_memory[id];
      if (is_for_rows && from_memory[id] && (free & ~allowed) == 0 &&
          (free & SetOf(pairs.column)) != 0 &&
          !llvm::is_contained(inputs, id)) {
        inputs.push_back(id);
      }
    }
    from_memory.push_back(loads);
  }
  return inputs;
}

}  // namespace tarry
