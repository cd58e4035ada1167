// Kernels as PTX.

#ifndef TARRY_CODEGEN_CUDA_EMITTER_H_
#define TARRY_CODEGEN_CUDA_EMITTER_H_

#include <algorithm>
#include <cstdint>
#include <string>

#include "codegen/kernel/backend.h"
#include "codegen/kernel/lanes.h"

namespace tarry {

struct CudaSchedule {
  static constexpr int64_t kBlock = 256;
  static constexpr int64_t kWarp = 32;
  static constexpr int64_t kTile = 32;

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
  // If there is one, a block does a square tile of it and the lane instead, and
  // turns these loads round in shared memory.
  Transposition transposition;
  // In a reduction over pairs, a block has a thread for each of its rows. It
  // fetches the `staged` inputs of `tile` columns at a time into shared memory.
  int column = kNoLoop;
  int64_t tile = 0;
  llvm::SmallVector<NodeId> staged;
  // Whether threads are counted in 64 bits, which divide slowly.
  bool wide = false;

  // As in `proto::Launch`: teams of neighbours do not mind their block's size.
  int32_t FewestThreads() const {
    const bool is_free = column == kNoLoop && transposition.loop == kNoLoop &&
                         (team == 1 || spread == lane) && team < kBlock;
    return is_free ? static_cast<int32_t>(std::max(team, 2 * kWarp)) : 0;
  }

  // How many points of `loop` one team covers.
  int64_t StepOf(int loop) const {
    if (column != kNoLoop) return loop == lane ? kBlock : 1;
    if (transposition.loop == kNoLoop) return loop == lane ? width : 1;
    return loop == lane || loop == transposition.loop ? kTile : 1;
  }
};

absl::StatusOr<std::string> CompileForCuda(const KernelRequest& request,
                                           const CudaSchedule& schedule);

}  // namespace tarry

#endif  // TARRY_CODEGEN_CUDA_EMITTER_H_
