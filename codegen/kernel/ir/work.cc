#include "codegen/kernel/ir/work.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace tarry {
namespace {

// Counts are doubles here, since a fused loop nest may outgrow an integer.
double PointsOf(const Kernel& kernel, LoopSet loops) {
  double points = 1;
  for (int loop : LoopsIn(loops))
    points *= static_cast<double>(kernel.extents[loop].value);
  return points;
}

// Overlapping windows visit fewer elements than they have points.
double ElementsAt(const Kernel& kernel, ExprId index) {
  const Expr& expr = kernel.exprs[index];
  const double points = PointsOf(kernel, expr.free);
  if (expr.kind != Expr::Kind::kAffine) return points;
  double span = 1;
  for (auto [operand, step] : llvm::zip(expr.operands, expr.coefficients)) {
    const Expr& term = kernel.exprs[operand];
    if (term.kind != Expr::Kind::kLoop) return points;
    span += std::abs(static_cast<double>(step.value)) *
            (PointsOf(kernel, SetOf(term.id)) - 1);
  }
  return std::min(points, span);
}

int64_t Saturated(double count) {
  return static_cast<int64_t>(std::min(count, 0x1p62));
}

}  // namespace

Work WorkOf(const Kernel& kernel) {
  double bytes = 0, operations = 0;
  llvm::SmallVector<bool, 32> is_data(kernel.exprs.size());
  for (const Store& store : kernel.stores) {
    const Expr& value = kernel.exprs[store.value];
    is_data[store.value] = true;
    bytes += ElementsAt(kernel, store.index) *
             static_cast<double>(BytesOf(value.type));
    if (store.kind != Store::Kind::kWrite) {
      operations += PointsOf(kernel, kernel.kept | kernel.inner);
    }
  }
  llvm::SmallVector<double, 8> bytes_read(kernel.buffers.size());
  for (size_t id = kernel.exprs.size(); id-- > 0;) {
    const Expr& expr = kernel.exprs[id];
    if (expr.kind == Expr::Kind::kLoad) {
      bytes_read[expr.id] = std::max(
          bytes_read[expr.id], ElementsAt(kernel, expr.operands[0]) *
                                   static_cast<double>(BytesOf(expr.type)));
    }
    const bool reduces = expr.kind == Expr::Kind::kReduce;
    if (!is_data[id] || (!reduces && expr.kind != Expr::Kind::kApply)) continue;
    for (const ExprId operand : expr.operands) is_data[operand] = true;
    if (reduces || expr.function != ScalarFunction::kConvert) {
      operations += PointsOf(kernel, expr.free | expr.reduced);
    }
  }
  for (const double read : bytes_read) bytes += read;
  return {Saturated(bytes), Saturated(operations)};
}

}  // namespace tarry
