// The loops of a kernel under construction.

#ifndef TARRY_CODEGEN_KERNEL_AXES_H_
#define TARRY_CODEGEN_KERNEL_AXES_H_

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "codegen/kernel/expressions.h"

namespace tarry {

// A run of positions, walked by a nest of loops.
struct Axis {
  LoopSet loops = 0;
  NodeId position = kNoNode;
};

// Tensors of different shapes walk one axis, and each would have to divide to
// find its place. So a kernel is built again, with the axes cut into more
// loops, until the divisions that can vanish have.
class Axes {
 public:
  // Forgets the loops, and keeps the cuts.
  void Restart(Expressions& expressions);

  // The axes of the kept loops and the inner ones, which must be asked for
  // first. A target may deal the inner loops out to threads, so they serve only
  // the reductions that are made once at each kept point: and none at all in a
  // kernel that does not `reduce`, but scatters or scans.
  Axis Kept(llvm::ArrayRef<int64_t> shape);
  Axis Inner(llvm::ArrayRef<int64_t> shape, bool reduces);
  // An axis through `shape` with none of the loops `busy`. Reductions of one
  // length get the same axis, and so can share its loops and loads.
  Axis Reduced(llvm::ArrayRef<int64_t> shape, LoopSet busy);

  LoopSet inner() const { return inner_; }

  // Makes the cuts that the divisions wished for; false if there were none.
  bool Refine();

 private:
  using Key = std::pair<int64_t, int>;  // Length and depth.
  struct Loop {
    Key axis;
    int64_t stride;
  };

  Axis Get(llvm::ArrayRef<int64_t> shape, int depth);

  Expressions* expressions_ = nullptr;
  // The strides of an axis's loops, and its length. Each divides the next.
  std::map<Key, std::set<int64_t>> cuts_;
  std::map<Key, Axis> built_;
  std::vector<Loop> loops_;
  LoopSet kept_ = 0, inner_ = 0;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_AXES_H_
