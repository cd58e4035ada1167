#include "codegen/kernel/ir/summation.h"

#include "absl/strings/str_cat.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry {

std::string Tiling::ToString() const {
  return loop == kNoLoop ? "no tiles"
                         : absl::StrCat("tiles of ", size, " in loop ", loop);
}

Tiling ChooseSumTiling(const Kernel& kernel, const SumOptions& options) {
  const llvm::SmallVector<int> loops = LoopsIn(kernel.inner);
  int64_t nested_steps = 1;  // Of the loops inside `loop`.
  for (int loop : llvm::reverse(loops)) {
    const bool is_cut = kernel.split && kernel.split->loop == loop;
    const Number extent =
        is_cut ? kernel.split->chunk_size : kernel.extents[loop];
    const int64_t step = loop == options.lane ? options.points_per_step : 1;
    const int64_t steps = nested_steps * CeilDiv(extent.value, step);
    if (options.generic || steps > options.steps_per_tile) {
      return {loop, step * (options.steps_per_tile / nested_steps)};
    }
    nested_steps = steps;
  }
  return {};
}

}  // namespace tarry
