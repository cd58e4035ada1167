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

  // The axis of the kept loops, which must be asked for first.
  Axis Kept(llvm::ArrayRef<int64_t> shape) { return Get(shape, -1); }
  // The inner axis of a scatter or a scan. No reduction may share it, since the
  // target need not walk it all in one thread.
  Axis Private(llvm::ArrayRef<int64_t> shape) { return Get(shape, -2); }
  // An axis through `shape` with none of the loops `busy`. Reductions of one
  // length get the same axis, and so can share its loops and loads.
  Axis Reduced(llvm::ArrayRef<int64_t> shape, LoopSet busy);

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
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_AXES_H_
