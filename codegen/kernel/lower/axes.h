// The loops of a kernel under construction.

#ifndef TARRY_CODEGEN_KERNEL_LOWER_AXES_H_
#define TARRY_CODEGEN_KERNEL_LOWER_AXES_H_

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "codegen/kernel/ir/expressions.h"

namespace tarry {

// A run of positions, walked by a nest of loops.
struct Axis {
  LoopSet loops = 0;
  ExprId position = kNoExpr;
};

// Tensors of different shapes share one axis, and each needs divisions to find
// its index. So the kernel is rebuilt, with the axes cut into more loops, until
// no more divisions can be removed.
class Axes {
 public:
  // Starts a new build of the kernel, which keeps only the cuts made so far.
  void Restart(Expressions& expressions);

  // The axes of the kept loops and of the inner loops. Call these first. A
  // backend may distribute the inner loops over threads, so only reductions
  // that run once at each kept point may use them, and none may if `reduces` is
  // false, as in a scatter or a scan.
  Axis Kept(llvm::ArrayRef<int64_t> shape);
  Axis Inner(llvm::ArrayRef<int64_t> shape, bool reduces);
  // An axis through `shape` with none of the loops `busy`. Reductions of one
  // length get the same axis, and so can share its loops and loads.
  Axis Reduced(llvm::ArrayRef<int64_t> shape, LoopSet busy);

  LoopSet inner() const { return inner_; }

  // Makes the cuts that `Expressions` requested; false if there were none.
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

#endif  // TARRY_CODEGEN_KERNEL_LOWER_AXES_H_
