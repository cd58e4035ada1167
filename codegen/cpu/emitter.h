// Kernels as x86-64 objects.

#ifndef TARRY_CODEGEN_CPU_EMITTER_H_
#define TARRY_CODEGEN_CPU_EMITTER_H_

#include <cstdint>
#include <string>

#include "codegen/kernel/backend.h"
#include "codegen/kernel/summation.h"

namespace tarry {

// What code is generated for.
struct Processor {
  std::string name;
  std::string features;
  uint64_t id;    // A hash of the features.
  int64_t lanes;  // Of 32 bits, in a vector register.

  // `architecture` is that of a `proto::Target`. The result is never destroyed.
  static const Processor& Named(const std::string& architecture);
};

struct CpuSchedule {
  const Processor* processor = nullptr;
  int lane = kNoLoop;
  int64_t width = 1;
  // The kept loops, outermost first. A task covers `span` points of a kept lane
  // loop.
  llvm::SmallVector<int> order;
  int64_t span = 1;
  // Whether that span is walked inside the inner loops, with the totals kept in
  // memory, so that the rows of a column reduction are read in one stream.
  bool streams = false;
  // The column loop of a kernel over pairs. If it is kept, a task takes
  // `kColumnsInTask` points of it to each vector of rows.
  int column = kNoLoop;
  Tiling sum_tiling;

  static constexpr int64_t kColumnsInTask = 16;

  // How many points of `loop` one task covers.
  int64_t StepOf(int loop) const {
    return loop == lane ? span : loop == column ? kColumnsInTask : 1;
  }
};

absl::StatusOr<std::string> CompileForCpu(const KernelRequest& request,
                                          const CpuSchedule& schedule);

}  // namespace tarry

#endif  // TARRY_CODEGEN_CPU_EMITTER_H_
