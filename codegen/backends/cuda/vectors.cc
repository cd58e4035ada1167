#include "codegen/backends/cuda/vectors.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using Kind = Expr::Kind;

// Narrows `width` until no vector along `loop` straddles a change of
// `condition`, such as the seam of a concatenation.
int64_t UniformWidth(const Kernel& kernel, ExprId condition, int loop,
                     int64_t width) {
  using enum ScalarFunction;
  const Expr& expr = kernel.exprs[condition];
  if ((expr.free & SetOf(loop)) == 0) return width;
  if (expr.kind != Kind::kApply) return 1;
  if (expr.function == kAnd) {
    return UniformWidth(kernel, expr.operands[0], loop,
                        UniformWidth(kernel, expr.operands[1], loop, width));
  }
  if (expr.function != kLt && expr.function != kLe) return 1;
  // The index is below a bound, or a bound is at most the index.
  const ExprId index = expr.operands[expr.function == kLt ? 0 : 1];
  for (ExprId side : expr.operands) {
    if (kernel.exprs[side].kind != Kind::kAffine ||
        kernel.StrideOf(side, loop) != Number{side == index ? 1 : 0}) {
      return 1;
    }
    width = AlignmentOf(kernel, side, SetOf(loop), width);
  }
  return width;
}

}  // namespace

int64_t ChooseWidth(const Kernel& kernel, int loop,
                    llvm::ArrayRef<ExprId> exprs,
                    llvm::ArrayRef<Store> stores) {
  int64_t narrowest = 8, uniform_width = kVectorBytes;
  const auto is_contiguous = [&](ExprId index, proto::DType type,
                                 bool may_stand_still) {
    const std::optional<Number> stride = kernel.StrideOf(index, loop);
    if (stride != Number{1}) return may_stand_still && stride == Number{0};
    if (BytesOf(type) > 1) narrowest = std::min(narrowest, BytesOf(type));
    return true;
  };
  for (ExprId id : exprs) {
    const Expr& expr = kernel.exprs[id];
    if (expr.kind != Kind::kLoad) continue;
    if (!is_contiguous(expr.operands[0], expr.type, true)) return 1;
    if (expr.operands.size() == 1) continue;
    uniform_width = UniformWidth(kernel, expr.operands[1], loop, uniform_width);
  }
  for (const Store& store : stores) {
    if (store.valid != kNoExpr ||
        !is_contiguous(store.index, kernel.exprs[store.value].type,
                       store.kind == Store::Kind::kWrite)) {
      return 1;
    }
  }
  return std::min(kVectorBytes / narrowest, uniform_width);
}

int64_t AlignmentOf(const Kernel& kernel, ExprId index, LoopSet along,
                    int64_t width) {
  const Expr& sum = kernel.exprs[index];
  width = std::gcd(width, sum.number.value);
  for (auto [term, coefficient] : llvm::zip(sum.operands, sum.coefficients)) {
    if ((kernel.exprs[term].free & along) == 0) {
      width = std::gcd(width, coefficient.value);
    }
  }
  return width;
}

bool AreVectorsAligned(const Kernel& kernel, int loop, int64_t width) {
  const auto is_aligned = [&](ExprId index) {
    return (kernel.exprs[index].free & SetOf(loop)) == 0 ||
           AlignmentOf(kernel, index, SetOf(loop), width) == width;
  };
  return llvm::all_of(kernel.exprs,
                      [&](const Expr& expr) {
                        return expr.kind != Kind::kLoad ||
                               is_aligned(expr.operands[0]);
                      }) &&
         llvm::all_of(kernel.stores, [&](const Store& store) {
           return is_aligned(store.index);
         });
}

}  // namespace tarry
