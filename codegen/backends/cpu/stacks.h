// When a vector should span two loops. It then holds the lanes of several rows:
// see codegen/kernel/emit/emitter_stacks.cc.

#ifndef TARRY_CODEGEN_BACKENDS_CPU_STACKS_H_
#define TARRY_CODEGEN_BACKENDS_CPU_STACKS_H_

#include <cstdint>
#include <optional>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

// Vectors of `height` points of `loop`, by `width` points of `lane`.
struct Stacking {
  int loop;
  int64_t height;
  int lane;
  int64_t width;
};

struct StackOptions {
  int64_t lanes;   // In one register.
  int64_t widest;  // The most elements that a vector should have.
};

// Whether a vector along `lane` needs no gather and no scatter.
bool AreRowsContiguous(const Kernel& kernel, int lane);

// Fills the vectors of a loop or a scatter whose contiguous rows are shorter
// than a register, such as the four heads of each edge of a graph.
std::optional<Stacking> StackShortRows(const Kernel& kernel,
                                       const StackOptions& options);

// Reduces several short rows at once, so that they share their horizontal
// steps, and what follows the reduction is a vector too.
std::optional<Stacking> StackShortReductions(const Kernel& kernel,
                                             const StackOptions& options);

// Lets a loop transpose squares in registers, instead of gathering each lane.
// Some of its loads are contiguous along `across`.
std::optional<Stacking> StackSquares(const Kernel& kernel, int lane,
                                     int across);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CPU_STACKS_H_
