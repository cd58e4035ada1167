#include "codegen/kernel/ir/sweeps.h"

#include <algorithm>

namespace tarry {

Sweeps::Sweeps(const Kernel& kernel) {
  for (const Expr& expr : kernel.exprs) {
    int stage = 0;
    for (ExprId id : expr.operands) stage = std::max(stage, stages[id]);
    stages.push_back(stage + (NeedsPass(kernel, expr) ? 1 : 0));
    count = std::max(count, stages.back());
  }
  for (const Store& store : kernel.stores) {
    if (store.inner) count = std::max(count, stages[store.value] + 1);
  }
}

}  // namespace tarry
