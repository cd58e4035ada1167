// The largest block goes first, each into the smallest gap that stays free for
// its whole life.

#include "codegen/memory/arena.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "support/math.h"

namespace tarry {
namespace {

struct Extent {
  int64_t begin;
  int64_t end;
};

// Sorted, and no two touch.
using Extents = absl::InlinedVector<Extent, 2>;

void Unite(Extents& extents, Extent extent) {
  auto first =
      std::ranges::lower_bound(extents, extent.begin, {}, &Extent::end);
  auto last = std::ranges::upper_bound(extents, extent.end, {}, &Extent::begin);
  if (first == last) {
    extents.insert(first, extent);
    return;
  }
  *first = {std::min(extent.begin, first->begin),
            std::max(extent.end, (last - 1)->end)};
  extents.erase(first + 1, last);
}

// The memory in use over time, as a segment tree. A backward pass keeps
// thousands of blocks live at once, but neighbours merge into a few extents, so
// a query costs far less than a look at every block that it meets.
class Occupancy {
 public:
  explicit Occupancy(int times)
      : times_(static_cast<int>(std::bit_ceil<unsigned>(times))),
        nodes_(size_t{2} * times_) {}

  void Add(const LiveRange& block, Extent extent) {
    Visit(block, 1, 0, times_, [&](TreeNode& node, bool covered) {
      Unite(node.sometimes, extent);
      if (covered) Unite(node.always, extent);
    });
  }

  // The start of the smallest gap that takes `bytes` for the life of `block`.
  int64_t BestFit(const LiveRange& block, int64_t bytes) {
    used_.clear();
    Visit(block, 1, 0, times_, [&](const TreeNode& node, bool covered) {
      const Extents& extents = covered ? node.sometimes : node.always;
      used_.insert(used_.end(), extents.begin(), extents.end());
    });
    std::ranges::sort(used_, {}, &Extent::begin);
    int64_t top = 0, best = -1, best_gap = INT64_MAX;
    for (const Extent& extent : used_) {
      const int64_t gap = extent.begin - top;
      if (bytes <= gap && gap < best_gap) {
        best = top;
        best_gap = gap;
      }
      top = std::max(top, extent.end);
    }
    return best >= 0 ? best : top;
  }

 private:
  struct TreeNode {
    // The extents of blocks that cover this node's times but not its parent's.
    Extents always;
    // Those in `always`, and the extents of blocks in the nodes below.
    Extents sometimes;
  };

  // Calls `visit` on the largest nodes that the block's life covers, and on
  // their ancestors. Node `index` stands for the times in [begin, end).
  template <typename Visitor>
  void Visit(const LiveRange& block, int index, int begin, int end,
             const Visitor& visit) {
    if (block.last < begin || end <= block.first) return;
    const bool covered = block.first <= begin && end - 1 <= block.last;
    visit(nodes_[index], covered);
    if (covered) return;
    const int middle = std::midpoint(begin, end);
    Visit(block, 2 * index, begin, middle, visit);
    Visit(block, 2 * index + 1, middle, end, visit);
  }

  int times_;
  std::vector<TreeNode> nodes_;
  std::vector<Extent> used_;
};

}  // namespace

absl::StatusOr<ArenaLayout> PackArena(std::span<const LiveRange> blocks,
                                      int64_t alignment) {
  int times = 0;
  for (const LiveRange& block : blocks) {
    times = std::max(times, block.last + 1);
  }
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) {
    return std::tuple(-blocks[index].bytes, blocks[index].first, index);
  });

  Occupancy occupancy(times);
  ArenaLayout layout{.offsets = std::vector<int64_t>(blocks.size())};
  for (size_t index : order) {
    const LiveRange& block = blocks[index];
    if (block.bytes == 0) break;
    if (block.bytes > INT64_MAX - alignment - layout.bytes) {
      return absl::ResourceExhaustedError(
          "out of memory: the graph's temporaries need more bytes than an "
          "address can count");
    }
    const int64_t bytes = RoundUp(block.bytes, alignment);
    const int64_t offset = occupancy.BestFit(block, bytes);
    occupancy.Add(block, {offset, offset + bytes});
    layout.offsets[index] = offset;
    layout.bytes = std::max(layout.bytes, offset + bytes);
  }
  return layout;
}

}  // namespace tarry
