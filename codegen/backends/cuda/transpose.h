// Plans a transpose of a kernel's operands through a tile in shared memory.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_TRANSPOSE_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_TRANSPOSE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

// A block loads `loads` into its tile along side `fetch`, then computes and
// stores along side `finish`. So both loads and stores are coalesced.
struct SharedMemoryTranspose {
  struct Side {
    int loop;
    int64_t size;
    int64_t width = 1;  // The neighbours that a thread takes.
    // The side is a whole loop, and its lines are contiguous in memory. So a
    // vector may continue into the next line, as for a 3x3 filter.
    bool runs_on = false;
  };

  Side fetch, finish;
  llvm::SmallVector<ExprId> loads;

  // The stride between lines along `fetch`. It is odd, to avoid bank conflicts.
  int64_t pitch() const { return fetch.size | 1; }
  int64_t cells() const { return pitch() * finish.size; }
  std::string ToString() const;
};

// For a kernel without inner loops whose stores coalesce along `lane`. Nothing
// if its loads coalesce too, or stride only within a few cache lines.
std::optional<SharedMemoryTranspose> PlanTranspose(const Kernel& kernel,
                                                   int lane, bool generic);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_TRANSPOSE_H_
