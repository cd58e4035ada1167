// Emits kernels as x86-64 object files.

#ifndef TARRY_CODEGEN_BACKENDS_CPU_EMITTER_H_
#define TARRY_CODEGEN_BACKENDS_CPU_EMITTER_H_

#include <cstdint>
#include <string>

#include "codegen/backends/cpu/processor.h"
#include "codegen/kernel/emit/request.h"
#include "codegen/kernel/ir/summation.h"

namespace tarry {

struct CpuSchedule {
  const Processor* processor = nullptr;
  int lane = kNoLoop;
  int64_t width = 1;
  // If set, a vector holds the lanes of `height` points of this kept loop.
  int stacked = kNoLoop;
  int64_t height = 1;
  // The kept loops, outermost first. A task covers `span` points of a kept lane
  // loop.
  llvm::SmallVector<int> order;
  int64_t span = 1;
  // Whether the span is the innermost loop, with the accumulators in memory, so
  // that a column reduction reads its rows sequentially.
  bool streams = false;
  // The column loop of a pairwise kernel (see pairs.h). If it is kept, a task
  // covers `kColumnsInTask` columns for each vector of rows.
  int column = kNoLoop;
  // A scatter of rows runs these kept loops inside its inner loops, so that it
  // reads each index once. Not all of them need be in `order`.
  LoopSet row_loops = 0;
  Tiling sum_tiling;

  static constexpr int64_t kColumnsInTask = 16;

  // How many points of `loop` one task covers.
  int64_t StepOf(int loop) const {
    if (loop == stacked) return height;
    return loop == lane ? span : loop == column ? kColumnsInTask : 1;
  }
};

absl::StatusOr<std::string> CompileForCpu(const KernelRequest& request,
                                          const CpuSchedule& schedule);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CPU_EMITTER_H_
