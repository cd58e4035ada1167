#include "runtime/cpu/library/blocking.h"

#include <unistd.h>

#include <bit>
#include <limits>

#include "runtime/cpu/library/few_rows.h"
#include "runtime/cpu/library/panels.h"

namespace tarry::runtime::cpu {
namespace {

// Fewer multiplications than this are not worth a task.
constexpr int64_t kLeastTaskWork = 1 << 18;
// Reading an element from memory takes as long as this many multiplications.
constexpr int64_t kReadCost = 16;

// A slab of the right operand may take this much of L2.
int64_t CachedFloats() {
  static const int64_t bytes =
      std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10);
  return bytes * 5 / 8 / int64_t{sizeof(float)};
}

}  // namespace

Blocking::Blocking(const Matmul& call, int threads) {
  const Matrix lhs(call.lhs), rhs(call.rhs);
  const int64_t m = lhs.rows, k = rhs.rows, n = rhs.columns;
  has_few_rows = !call.packed && HasFewRows(m, k, rhs.transposed || n == 1);
  batch = lhs.batch;
  rows = {m, kTileRows};
  columns = {n, has_few_rows ? kPanelColumns : TileColumns()};
  depth = {k, kPanelColumns};
  // A long inner dimension is shared too, if the result is small.
  constexpr int64_t kMostPartialFloats = 1 << 20, kMostDepthParts = 32;
  int64_t parts = std::min(k / 512, k / (2 * std::max(m, n)));
  if (has_few_rows && batch * n > 128) {
    // Whole rows of a row-major matrix make the longest runs through memory.
    parts = rhs.transposed ? 1 : k / (192 * m);
  }
  parts =
      std::min({parts, kMostPartialFloats / (batch * m * n), kMostDepthParts});
  depth = depth.Into(static_cast<int64_t>(std::bit_floor<uint64_t>(parts)));
  slab_depth = has_few_rows ? 4096 : kSlabDepth;
  // A tall left operand is read only once if a slab has all the columns.
  constexpr int64_t kThinnestSlab = 160;
  if (!has_few_rows && m >= 3 * n && CachedFloats() / n >= kThinnestSlab)
    slab_depth = std::min(slab_depth, CachedFloats() / n);
  if (!has_few_rows && lhs.transposed)
    slab_depth = std::min<int64_t>(slab_depth, 256);
  const double work =
      static_cast<double>(batch * n * k) * static_cast<double>(m + kReadCost);
  const auto useful = static_cast<int64_t>(
      std::clamp<double>(work / kLeastTaskWork, 1, threads));
  if (has_few_rows) {
    ShareColumns(rhs, useful);
  } else {
    ShareBlocks(call, useful);
  }
}

// Small tasks let a thread that starts late, or shares its core, do fewer.
void Blocking::ShareColumns(const Matrix& rhs, int64_t threads) {
  // The sums of a row-major matrix's rows stay in L1.
  const int64_t widest =
      rhs.transposed ? (1 << 16) / depth.longest() : 4096 / rows.size;
  columns = columns.AtMost(widest);
  if (batch * depth.parts < threads)
    columns = columns.Into(RoundUp(columns.parts, threads));
}

// Picks the grid of blocks with which the last thread finishes first.
void Blocking::ShareBlocks(const Matmul& call, int64_t threads) {
  const int64_t slab =
      Division{depth.longest(), kPanelColumns}.AtMost(slab_depth).longest();
  // With few rows, the next slab arrives while this one is still needed.
  const int64_t room = CachedFloats() / (rows.size <= 128 ? 2 : 1);
  columns = columns.AtMost(std::min<int64_t>(room / slab, 1024));
  // The sums of a narrower result wait in the workspace.
  if (call.result.dtype() != proto::F32) rows = rows.AtMost(512);
  // What a block pays for each element of an operand, in multiplications.
  int64_t lhs_cost = Matrix(call.lhs).transposed ? kReadCost : 4;
  // Every thread can afford to read a small weight. Each then keeps to the rows
  // that it wrote in the layer before, which are in its own cache.
  constexpr int64_t kSmallWeight = 1 << 18, kForeignCost = 64;
  if (call.packed && depth.size * columns.size <= kSmallWeight)
    lhs_cost = kForeignCost;
  const int64_t rhs_cost = call.packed ? 4 : kReadCost;
  const int64_t copies = batch * depth.parts;
  const Division tallest = rows, widest = columns;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t extra = 0; extra < 4 * threads; ++extra) {
    const Division down = tallest.Into(tallest.parts + extra);
    const int64_t fewest = copies * down.parts * widest.parts / threads;
    for (int64_t turns = fewest; turns < fewest + 4; ++turns) {
      const Division across = widest.Into(
          std::max(turns * threads / (copies * down.parts), widest.parts));
      const int64_t height = down.longest(), width = across.longest();
      // Threads never run equally fast, which wastes a part of one task.
      const double slack = threads > 1 ? 0.1 : 0;
      const double time =
          (CeilDiv(copies * down.parts * across.parts, threads) + slack) *
          (height * width + lhs_cost * height + rhs_cost * width);
      if (time >= least) continue;
      least = time;
      rows = down;
      columns = across;
    }
  }
}

}  // namespace tarry::runtime::cpu
