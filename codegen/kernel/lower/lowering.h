// Lowers a fusion to kernels.

#ifndef TARRY_CODEGEN_KERNEL_LOWER_LOWERING_H_
#define TARRY_CODEGEN_KERNEL_LOWER_LOWERING_H_

#include <optional>
#include <vector>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

// One kernel, or one for each piece of a concatenation, or none if there is
// nothing to write.
std::vector<Kernel> LowerToKernels(FusionOp fusion);

// The operand into whose memory those kernels write the only result, if any.
std::optional<int> UpdatedOperand(FusionOp fusion);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_LOWER_LOWERING_H_
