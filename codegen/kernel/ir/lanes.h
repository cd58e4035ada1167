// Which loop should run across vector lanes, or neighbouring threads.

#ifndef TARRY_CODEGEN_KERNEL_IR_LANES_H_
#define TARRY_CODEGEN_KERNEL_IR_LANES_H_

#include <cstdint>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

struct LaneModel {
  int64_t lanes;
  // Whether further loops fill the lanes that a short one leaves idle.
  bool packs = false;
  // Makes the choice the same for all large sizes, so that they share a kernel.
  bool generic = false;
};

// The fastest of `candidates`, mostly the one along which memory is contiguous;
// kNoLoop if there are none.
int ChooseLane(const Kernel& kernel, LoopSet candidates,
               const LaneModel& model);

// The loads that jump along `lane`, but are contiguous along one other loop.
struct Transposition {
  int loop = kNoLoop;
  llvm::SmallVector<ExprId> loads;
};

Transposition FindTransposition(const Kernel& kernel, int lane);

// Roughly, the instructions in the kernel's code for one point.
int64_t CostOfPoint(const Kernel& kernel);

// Roughly, the instructions that the kernel executes without vectors.
double EstimateWork(const Kernel& kernel);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_IR_LANES_H_
