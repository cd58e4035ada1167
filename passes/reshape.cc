#include "passes/reshape.h"

#include <cstdint>

namespace tarry {

llvm::SmallVector<ReshapeGroup, 4> GroupsOf(ReshapeOp op) {
  const llvm::ArrayRef<int64_t> from = ShapeOf(op.getInput()), to = ShapeOf(op);
  const int64_t count = CountOf(op);
  llvm::SmallVector<ReshapeGroup, 4> groups;
  int64_t i = 0, j = 0, before_from = 1, before_to = 1;
  while (before_from < count || before_to < count) {
    if (before_from == before_to) groups.emplace_back();
    if (before_from <= before_to) {
      while (from[i] == 1) ++i;
      groups.back().from.push_back(i);
      before_from *= from[i++];
    } else {
      while (to[j] == 1) ++j;
      groups.back().to.push_back(j);
      before_to *= to[j++];
    }
  }
  return groups;
}

}  // namespace tarry
