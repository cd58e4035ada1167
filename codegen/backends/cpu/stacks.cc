#include "codegen/backends/cpu/stacks.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "codegen/kernel/ir/lanes.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using Kind = Expr::Kind;

// Each row has its own code to find its addresses.
constexpr int64_t kMostRows = 8;
// A longer reduction hides the cost of its horizontal steps.
constexpr int64_t kMostVectorsInShortRow = 4;
constexpr int64_t kSquareSide = 8;
// In a costlier kernel, a square saves little and its code is long.
constexpr int64_t kMostCostOfSquare = 80;
// A smaller kernel would not repay the longer compilation.
constexpr int64_t kFewestPoints = 1 << 11;

int64_t PowerOfTwoAbove(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

// Addresses are computed row by row, so none may need a reduction's result.
bool CanStack(const Kernel& kernel) {
  if (kernel.HasCheck() ||
      kernel.Volume(kernel.kept | kernel.inner) < kFewestPoints)
    return false;
  std::vector<bool> is_reduced;
  for (const Expr& expr : kernel.exprs) {
    const bool needs = llvm::any_of(
        expr.operands, [&](ExprId id) -> bool { return is_reduced[id]; });
    if (needs && expr.kind == Kind::kLoad) return false;
    is_reduced.push_back(needs || expr.kind == Kind::kReduce);
  }
  return llvm::none_of(kernel.stores, [&](const Store& store) -> bool {
    return is_reduced[store.index];
  });
}

bool IsContiguous(const Kernel& kernel, ExprId index, int lane) {
  const std::optional<Number> stride = kernel.StrideOf(index, lane);
  return stride == Number{0} || stride == Number{1};
}

bool AreStoresContiguous(const Kernel& kernel, int lane) {
  return llvm::all_of(kernel.stores, [&](const Store& store) {
    return IsContiguous(kernel, store.index, lane);
  });
}

// Whether a cheap loop makes rows from columns that are contiguous along
// `loop`, as when an image's channels become its last dimension.
bool InterleavesColumns(const Kernel& kernel, int lane, int loop) {
  return kernel.inner == 0 && kernel.extents[lane].value < kSquareSide &&
         CostOfPoint(kernel) <= kMostCostOfSquare &&
         AreStoresContiguous(kernel, lane) &&
         llvm::all_of(
             kernel.exprs,
             [&](const Expr& expr) {
               return expr.kind != Kind::kLoad ||
                      IsContiguous(kernel, expr.operands[0], lane) ||
                      (expr.operands.size() == 1 &&
                       kernel.StrideOf(expr.operands[0], loop) == Number{1});
             });
}

}  // namespace

bool AreRowsContiguous(const Kernel& kernel, int lane) {
  return AreStoresContiguous(kernel, lane) &&
         llvm::all_of(kernel.exprs, [&](const Expr& expr) {
           return expr.kind != Kind::kLoad ||
                  IsContiguous(kernel, expr.operands[0], lane);
         });
}

std::optional<Stacking> StackShortRows(const Kernel& kernel,
                                       const StackOptions& options) {
  const llvm::SmallVector<int> kept = LoopsIn(kernel.kept);
  if (kept.size() < 2 || !CanStack(kernel) ||
      (kernel.inner != 0 && !kernel.Has(Store::Kind::kScatter))) {
    return std::nullopt;
  }
  const int lane = kept.back(), loop = kept.end()[-2];
  const int64_t length = kernel.extents[lane].value;
  const int64_t rows = kernel.extents[loop].value;
  if (length >= options.lanes) return std::nullopt;
  const int64_t width = PowerOfTwoAbove(length);
  if (!AreRowsContiguous(kernel, lane)) {
    if (rows < kMostRows || !InterleavesColumns(kernel, lane, loop))
      return std::nullopt;
    return Stacking{loop, kMostRows, lane, width};
  }
  if (rows <= kMostRows && rows * length <= options.widest)
    return Stacking{loop, rows, lane, width};
  if (width == options.lanes) return std::nullopt;
  return Stacking{loop, std::min({rows, options.widest / width, kMostRows}),
                  lane, width};
}

std::optional<Stacking> StackShortReductions(const Kernel& kernel,
                                             const StackOptions& options) {
  if (kernel.kept == 0 || !std::has_single_bit(kernel.inner) ||
      !CanStack(kernel)) {
    return std::nullopt;
  }
  const int lane = std::countr_zero(kernel.inner);
  const int loop = LoopsIn(kernel.kept).back();
  const int64_t length = kernel.extents[lane].value;
  const int64_t width = std::min(options.lanes, PowerOfTwoAbove(length));
  const int64_t height =
      std::min({kernel.extents[loop].value, options.widest / width, kMostRows});
  if (length > kMostVectorsInShortRow * options.lanes || height == 1 ||
      !AreRowsContiguous(kernel, lane)) {
    return std::nullopt;
  }
  return Stacking{loop, height, lane, width};
}

std::optional<Stacking> StackSquares(const Kernel& kernel, int lane,
                                     int across) {
  if (kernel.inner != 0 || !CanStack(kernel) ||
      !AreStoresContiguous(kernel, lane) ||
      CostOfPoint(kernel) > kMostCostOfSquare ||
      std::min(kernel.extents[lane].value, kernel.extents[across].value) <
          kSquareSide) {
    return std::nullopt;
  }
  // A load with a condition would still be gathered.
  for (ExprId id : FindTransposition(kernel, lane).loads) {
    if (kernel.exprs[id].operands.size() == 1)
      return Stacking{across, kSquareSide, lane, kSquareSide};
  }
  return std::nullopt;
}

}  // namespace tarry
