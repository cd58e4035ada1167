#include "codegen/kernel/ir/scatters.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>

#include "codegen/kernel/ir/transforms.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using Kind = Expr::Kind;
using enum ScalarFunction;

// Multiples of the golden ratio spread any range of runs evenly over the parts.
constexpr int kHashBits = 32;
constexpr int64_t kGoldenRatio = 0x9E3779B9;

bool IsKeptCounter(const Kernel& kernel, ExprId id) {
  const Expr& expr = kernel.exprs[id];
  return expr.kind == Kind::kLoop && (kernel.kept & SetOf(expr.id)) != 0;
}

}  // namespace

LoopSet RowLoopsOf(const Kernel& scatter) {
  const ExprId index = scatter.stores.front().index;
  const Expr& sum = scatter.exprs[index];
  int64_t pitch = std::numeric_limits<int64_t>::max();
  for (auto [term, factor] : llvm::zip(sum.operands, sum.coefficients)) {
    if ((scatter.exprs[term].free & scatter.inner) != 0)
      pitch = std::min(pitch, std::abs(factor.value));
  }
  LoopSet row = 0;
  for (int loop : LoopsIn(scatter.kept)) {
    const std::optional<Number> stride = scatter.StrideOf(index, loop);
    if (stride && std::abs(stride->value) < pitch) row |= SetOf(loop);
  }
  return row;
}

int PartitionScatter(Kernel& scatter, int64_t parts, int run_bits) {
  const auto times = [&](ExprId term, int64_t factor) {
    return scatter.Append({.kind = Kind::kAffine,
                           .operands = {term},
                           .coefficients = {{factor}}});
  };
  const auto with = [&](ScalarFunction function, ExprId x, int64_t number) {
    const ExprId y =
        scatter.Append({.kind = Kind::kAffine, .number = {number}});
    return scatter.Append(
        {.kind = Kind::kApply, .operands = {x, y}, .function = function});
  };
  // Only updates at the same point of the kept loops can collide, so the owner
  // need not depend on those loops.
  Expr origin{.kind = Kind::kAffine};
  const Expr& sum = scatter.exprs[scatter.stores.front().index];
  for (auto [term, factor] : llvm::zip(sum.operands, sum.coefficients)) {
    if (IsKeptCounter(scatter, term)) continue;
    origin.operands.push_back(term);
    origin.coefficients.push_back(factor);
  }
  const ExprId run = with(kShr, scatter.Append(origin), run_bits);
  const ExprId hash =
      with(kAnd, times(run, kGoldenRatio), (int64_t{1} << kHashBits) - 1);
  const ExprId owner = with(kShr, times(hash, parts), kHashBits);

  const int loop = static_cast<int>(scatter.extents.size());
  scatter.extents.push_back({parts});
  scatter.kept |= SetOf(loop);
  const ExprId part =
      times(scatter.Append({.kind = Kind::kLoop, .id = loop}), 1);
  scatter.guard = scatter.Append({.kind = Kind::kApply,
                                  .type = proto::BOOL,
                                  .operands = {owner, part},
                                  .function = kEq});
  Prune(scatter);
  return loop;
}

}  // namespace tarry
