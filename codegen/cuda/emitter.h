// Kernels as PTX.

#ifndef TARRY_CODEGEN_CUDA_EMITTER_H_
#define TARRY_CODEGEN_CUDA_EMITTER_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "codegen/cuda/turning.h"
#include "codegen/kernel/backend.h"
#include "codegen/kernel/summation.h"

namespace tarry {

struct CudaSchedule {
  static constexpr int64_t kBlock = 256;
  static constexpr int64_t kWarp = 32;

  std::string architecture;
  // A thread takes `width` neighbours along `lane`, which divides its extent.
  int lane = kNoLoop;
  int64_t width = 1;
  // The loops whose points are dealt out to teams of threads, outermost first.
  llvm::SmallVector<int> order;
  // A team's threads take turns along the inner loop `spread`. They are
  // neighbours if that is the lane, and otherwise a block's column.
  int64_t team = 1;
  int spread = kNoLoop;
  // A scatter's thread takes `repeats` points of the loop `repeated`, and so
  // finds its indices once for them all.
  int repeated = kNoLoop;
  int64_t repeats = 1;
  // Whether a thread adds its four floats to memory in one instruction.
  bool vector_atomics = false;
  // With this, a team is a block, and does a tile.
  std::optional<Turning> turning;
  // In a reduction over pairs, a block has a thread for each of its rows. It
  // fetches the `staged` inputs of `tile` columns at a time into shared memory.
  int column = kNoLoop;
  int64_t tile = 0;
  llvm::SmallVector<NodeId> staged;
  Tiling sum_tiling;
  // Whether threads are counted in 64 bits, which divide slowly.
  bool wide = false;

  // As in `proto::Launch`: teams of neighbours do not mind their block's size.
  int32_t FewestThreads() const {
    const bool is_free = column == kNoLoop && !turning &&
                         (team == 1 || spread == lane) && team < kBlock;
    return is_free ? static_cast<int32_t>(std::max(team, 2 * kWarp)) : 0;
  }

  // How many points of `spread` a team covers in one turn.
  int64_t PointsPerTurn() const { return team * (spread == lane ? width : 1); }

  // How many points of `loop` one team covers.
  int64_t StepOf(int loop) const {
    if (column != kNoLoop) return loop == lane ? kBlock : 1;
    if (loop == lane) return turning ? turning->finish.size : width;
    if (turning && loop == turning->fetch.loop) return turning->fetch.size;
    return loop == repeated ? repeats : 1;
  }
};

absl::StatusOr<std::string> CompileForCuda(const KernelRequest& request,
                                           const CudaSchedule& schedule);

}  // namespace tarry

#endif  // TARRY_CODEGEN_CUDA_EMITTER_H_
