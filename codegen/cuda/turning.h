// How a block turns a transposed operand round in shared memory.

#ifndef TARRY_CODEGEN_CUDA_TURNING_H_
#define TARRY_CODEGEN_CUDA_TURNING_H_

#include <cstdint>
#include <optional>
#include <string>

#include "codegen/kernel/kernel.h"

namespace tarry {

// A block fetches `loads` along one side of its tile, and then does all the
// rest along the other. So both are coalesced.
struct Turning {
  struct Side {
    int loop;
    int64_t size;
    int64_t width = 1;  // The neighbours that a thread takes.
    // The side is a whole loop, and in memory each of its lines follows the
    // last. So a vector may run on into the next, as for a 3x3 filter.
    bool runs_on = false;
  };

  Side fetch, finish;
  llvm::SmallVector<NodeId> loads;

  // Of the lines along `fetch`. An odd one spreads a column over the banks.
  int64_t pitch() const { return fetch.size | 1; }
  int64_t cells() const { return pitch() * finish.size; }
  std::string ToString() const;
};

// For a kernel without inner loops whose stores suit `lane`. Nothing if its
// loads do too, or jump only within a few cache lines.
std::optional<Turning> PlanTurning(const Kernel& kernel, int lane,
                                   bool generic);

}  // namespace tarry

#endif  // TARRY_CODEGEN_CUDA_TURNING_H_
