#include "codegen/backends/cuda/transpose.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/backends/cuda/vectors.h"
#include "codegen/kernel/ir/lanes.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry {
namespace {

using Side = SharedMemoryTranspose::Side;

// The side of a square tile, which gives each thread four points.
constexpr int64_t kSide = 32;
constexpr int64_t kLongestWholeSide = 2 * kSide;
// A block is wasted on fewer points, and the cache serves them well enough.
constexpr int64_t kLeastPoints = 256;
constexpr int64_t kLeastGenericSide = 8;
constexpr int64_t kSharedBytes = 40 << 10;

// The expressions that `roots` depend on, stopping at those that are `given`.
llvm::SmallVector<ExprId> ExprsBehind(const Kernel& kernel,
                                      llvm::ArrayRef<ExprId> roots,
                                      llvm::ArrayRef<ExprId> given) {
  std::vector<bool> needed(kernel.exprs.size());
  for (ExprId id : roots) needed[id] = true;
  llvm::SmallVector<ExprId> exprs;
  for (auto id = static_cast<ExprId>(needed.size()); id-- > 0;) {
    if (!needed[id] || llvm::is_contained(given, id)) continue;
    exprs.push_back(id);
    for (ExprId operand : kernel.exprs[id].operands) needed[operand] = true;
  }
  return exprs;
}

// The tile covers a short loop whole. Its other side then grows, so that it
// still has about `area` points.
void ChooseSizes(const Kernel& kernel, int64_t area, Side& a, Side& b) {
  const auto extent = [&](const Side& side) {
    return kernel.extents[side.loop].value;
  };
  Side& shorter = extent(a) < extent(b) ? a : b;
  Side& longer = extent(a) < extent(b) ? b : a;
  if (extent(shorter) < kLongestWholeSide) shorter.size = extent(shorter);
  const auto rest = static_cast<uint64_t>(CeilDiv(area, shorter.size));
  longer.size =
      std::min(extent(longer),
               std::max(kSide, static_cast<int64_t>(std::bit_ceil(rest))));
}

void Vectorize(const Kernel& kernel, llvm::ArrayRef<ExprId> exprs,
               llvm::ArrayRef<Store> stores, const Side& other, Side& side) {
  const int64_t extent = kernel.extents[side.loop].value;
  const int64_t width = ChooseWidth(kernel, side.loop, exprs, stores);
  const int64_t lines = std::gcd(other.size, kernel.extents[other.loop].value);
  side.runs_on = extent % width != 0 && side.size == extent &&
                 extent * lines % width == 0 &&
                 llvm::all_of(exprs, [&](ExprId id) {
                   return kernel.WalksAsOne(id, other.loop, side.loop);
                 });
  side.width = side.runs_on ? width : std::gcd(width, extent);
}

}  // namespace

std::string SharedMemoryTranspose::ToString() const {
  const auto print = [](const Side& side) {
    return absl::StrCat(side.size, " of loop ", side.loop, " by ", side.width,
                        side.runs_on ? " running on" : "");
  };
  return absl::StrCat("turns (", absl::StrJoin(loads, " "), ") from ",
                      print(fetch), " to ", print(finish));
}

std::optional<SharedMemoryTranspose> PlanTranspose(const Kernel& kernel,
                                                   int lane, bool generic) {
  const Transposition found = FindTransposition(kernel, lane);
  if (found.loop == kNoLoop) return std::nullopt;
  const int64_t across = kernel.extents[found.loop].value;
  const int64_t along = kernel.extents[lane].value;
  if (generic ? std::min(across, along) < kLeastGenericSide
              : across * along < kLeastPoints) {
    return std::nullopt;
  }

  SharedMemoryTranspose transpose{.fetch = {found.loop, kSide},
                                  .finish = {lane, kSide}};
  if (!generic) {
    const bool has_halves = llvm::any_of(found.loads, [&](ExprId id) {
      return BytesOf(kernel.exprs[id].type) == 2;
    });
    ChooseSizes(kernel, kSide * kSide * (has_halves ? 2 : 1), transpose.fetch,
                transpose.finish);
  }
  int64_t bytes = 0;
  for (ExprId id : found.loads) {
    bytes += transpose.cells() * BytesOf(kernel.exprs[id].type);
    if (bytes <= kSharedBytes) transpose.loads.push_back(id);
  }
  if (generic) return transpose;

  llvm::SmallVector<ExprId> stored;
  for (const Store& store : kernel.stores) {
    stored.append({store.value, store.index});
  }
  Vectorize(kernel, ExprsBehind(kernel, transpose.loads, {}), {},
            transpose.finish, transpose.fetch);
  Vectorize(kernel, ExprsBehind(kernel, stored, transpose.loads), kernel.stores,
            transpose.fetch, transpose.finish);
  return transpose;
}

}  // namespace tarry
