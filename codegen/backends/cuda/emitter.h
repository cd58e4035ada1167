// Emits kernels as PTX, and defines the schedule that maps them to threads.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_EMITTER_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_EMITTER_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "codegen/backends/cuda/transpose.h"
#include "codegen/kernel/emit/request.h"
#include "codegen/kernel/ir/summation.h"

namespace tarry {

struct CudaSchedule {
  static constexpr int64_t kBlock = 256;
  static constexpr int64_t kWarp = 32;

  std::string architecture;
  // A thread takes `width` adjacent points of loop `lane`. That divides its
  // extent, unless the kernel `peels` off a last, partial vector.
  int lane = kNoLoop;
  int64_t width = 1;
  bool peels = false;
  // The loops that are distributed over teams of threads, outermost first.
  llvm::SmallVector<int> order;
  // A team of `team` threads strides along the inner loop `spread`. Its threads
  // are adjacent if `spread` is the lane, and otherwise a column of the block.
  int64_t team = 1;
  int spread = kNoLoop;
  // If not 0, a team covers `spread` in this many turns, and keeps the values
  // `resident` in registers. See rows.h.
  int64_t turns = 0;
  llvm::SmallVector<ExprId> resident;
  // With column sums, the loop that counts the blocks. They share the rows.
  int block_loop = kNoLoop;
  // In a scatter, a thread takes `repeats` points of the loop `repeated`, and
  // computes its indices once for all of them.
  int repeated = kNoLoop;
  int64_t repeats = 1;
  // Whether a thread adds its four floats to memory in one instruction.
  bool vector_atomics = false;
  // If set, a team is a whole block, and transposes one tile.
  std::optional<SharedMemoryTranspose> transpose;
  // In a reduction over pairs, a block has a thread for each of its rows. It
  // fetches the `staged` inputs of `tile` columns at a time into shared memory.
  int column = kNoLoop;
  int64_t tile = 0;
  llvm::SmallVector<ExprId> staged;
  Tiling sum_tiling;
  // Whether thread indices need 64 bits, which divide slowly.
  bool wide = false;

  // As in `proto::Launch`. Teams of adjacent threads work in any block size.
  int32_t FewestThreads() const {
    const bool is_free = column == kNoLoop && block_loop == kNoLoop &&
                         !transpose && (team == 1 || spread == lane) &&
                         team < kBlock;
    return is_free ? static_cast<int32_t>(std::max(team, 2 * kWarp)) : 0;
  }

  // How many points of `spread` a team covers in one turn.
  int64_t PointsPerTurn() const { return team * (spread == lane ? width : 1); }

  // How many points of `loop` one team covers.
  int64_t StepOf(int loop) const {
    if (column != kNoLoop) return loop == lane ? kBlock : 1;
    if (loop == lane) return transpose ? transpose->finish.size : width;
    if (transpose && loop == transpose->fetch.loop)
      return transpose->fetch.size;
    return loop == repeated ? repeats : 1;
  }
};

absl::StatusOr<std::string> CompileForCuda(const KernelRequest& request,
                                           const CudaSchedule& schedule);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_EMITTER_H_
