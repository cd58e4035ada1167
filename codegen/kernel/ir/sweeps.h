// The passes that a kernel makes over its inner loops. A reduction that needs
// the result of another takes a later pass.

#ifndef TARRY_CODEGEN_KERNEL_IR_SWEEPS_H_
#define TARRY_CODEGEN_KERNEL_IR_SWEEPS_H_

#include <vector>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

// Whether `expr` is a reduction that needs a pass over the inner loops.
inline bool NeedsPass(const Kernel& kernel, const Expr& expr) {
  return kernel.IsInnerReduction(expr) && (expr.free & ~kernel.kept) == 0;
}

struct Sweeps {
  explicit Sweeps(const Kernel& kernel);

  // By expression: the passes that must come before it.
  std::vector<int> stages;
  // All inner stores go in the last pass, so that they may overwrite an input.
  int count = 0;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_IR_SWEEPS_H_
