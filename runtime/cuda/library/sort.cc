// Sorting and top-k (see runtime/rows/call.h), by the kernels of
// runtime/cuda/driver/builtin_sort.cu.
//
// - Rows that fit in shared memory take one launch of a bitonic sort, which
//   puts several short rows in a block.
// - For the top-k of longer rows, that kernel keeps the best of each segment,
//   and then runs again on those, as in a tournament.
// - Any other row is radix sorted, a byte at a time. A pass counts each tile's
//   digits, sums the counts, and distributes the tiles' entries.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <utility>

#include "runtime/cuda/driver/builtin_arguments.h"
#include "runtime/cuda/driver/builtin_launches.h"
#include "runtime/cuda/library/libraries.h"
#include "runtime/cuda/library/through_host.h"
#include "runtime/rows/call.h"
#include "runtime/rows/host.h"
#include "support/math.h"

namespace tarry::runtime::cuda {
namespace {

using builtin::kOperand;
using builtin::kResult;
using builtin::Place;
using builtin::SortArguments;

// Short rows share a tile of this many entries.
constexpr int kLogLeastTile = 9;
constexpr int kMostThreads = 512;
// A round of a tournament must leave at most one entry in this many.
constexpr int64_t kLeastReduction = 4;

int CeilLog2(int64_t n) { return std::bit_width(static_cast<uint64_t>(n - 1)); }

class SortPlanner {
 public:
  SortPlanner(const Sort& call, Context& context)
      : launches_(context),
        suffix_(BytesOf(call.rows.dtype) == 8 ? "64" : "32"),
        entry_bytes_(BytesOf(call.rows.dtype) == 8 ? 16 : 8),
        log_tile_(CeilLog2(builtin::kSortTileBytes / entry_bytes_)),
        next_{.element_bytes = BytesOf(call.rows.dtype),
              .order = call.order,
              .rows = call.rows.count,
              .length = call.rows.length,
              .kept = call.rows.kept} {}

  absl::StatusOr<Thunk> Plan() && {
    const int64_t tile = int64_t{1} << log_tile_;
    if (next_.length <= tile || next_.kept * kLeastReduction <= tile) {
      AddTournament();
    } else {
      AddRadixSort();
    }
    return std::move(launches_).Finish();
  }

 private:
  void AddTournament() {
    SortArguments& a = next_;
    a.log_kept = CeilLog2(a.kept);
    for (Place from = kOperand; !a.writes_positions;) {
      a.log_segment = std::min(CeilLog2(a.length), log_tile_);
      a.log_tile = std::max(a.log_segment, kLogLeastTile);
      a.tiles = CeilDiv(a.length, int64_t{1} << a.log_segment);
      a.writes_positions = a.tiles == 1;
      const Place to =
          a.writes_positions ? kResult : ReserveRows(a.tiles * a.kept);
      const int tile = 1 << a.log_tile;
      launches_.Add("tarry_sort_segments" + suffix_,
                    {CeilDiv(a.rows * a.tiles, tile >> a.log_segment),
                     std::min(tile / 2, kMostThreads), tile * entry_bytes_},
                    a, {from, to});
      from = to;
      a.element_bytes = 0;
      a.length = a.tiles * a.kept;
    }
  }

  void AddRadixSort() {
    SortArguments& a = next_;
    const int64_t passes = a.element_bytes;
    const int64_t kept = std::exchange(a.kept, a.length);
    a.log_tile = log_tile_;
    a.tiles = CeilDiv(a.length, int64_t{1} << log_tile_);
    const int64_t blocks = a.rows * a.tiles;
    constexpr int kCountsBytes = kRadix * sizeof(uint32_t);
    const Place counts = launches_.Reserve((blocks + a.rows) * kCountsBytes);
    Place entries = ReserveRows(a.length), spare = ReserveRows(a.length);
    for (a.pass = 0; a.pass < passes; ++a.pass) {
      launches_.Add("tarry_count_digits" + suffix_,
                    {blocks, kRadix, kCountsBytes}, a,
                    {a.pass == 0 ? kOperand : entries, entries, counts});
      a.element_bytes = 0;
      launches_.Add("tarry_sum_counts", {a.rows * builtin::kWarp, kRadix}, a,
                    {.totals = counts});
      a.writes_positions = a.pass + 1 == passes;
      if (a.writes_positions) a.kept = kept;
      launches_.Add("tarry_distribute" + suffix_,
                    {blocks, kRadix, builtin::kDistributeSharedBytes}, a,
                    {entries, a.writes_positions ? kResult : spare, counts});
      std::swap(entries, spare);
    }
  }

  Place ReserveRows(int64_t entries) {
    return launches_.Reserve(next_.rows * entries * entry_bytes_);
  }

  builtin::Launches<SortArguments> launches_;
  const std::string suffix_;  // Of a kernel's name: the bits of a key.
  const int entry_bytes_;
  const int log_tile_;
  SortArguments next_;
};

}  // namespace

absl::StatusOr<Thunk> PrepareSort(const proto::Step& call,
                                  Libraries& libraries) {
  if (!libraries.switches.sorting)
    return ThroughHost(call, PrepareSortOnHost, libraries.context);
  ASSIGN_OR_RETURN(const Sort sort, Sort::Of(call));
  return SortPlanner(sort, *libraries.context).Plan();
}

}  // namespace tarry::runtime::cuda
