// Which element of a value a kernel reads at each point of its domain.

#ifndef TARRY_PASSES_FUSION_ACCESS_H_
#define TARRY_PASSES_FUSION_ACCESS_H_

#include <cstdint>
#include <optional>

#include "ir/dialect.h"

namespace tarry {

// One digit of a row-major position: (domain position / stride) % extent.
struct Digit {
  // The stride of a digit that a nested reduction iterates over.
  static constexpr int64_t kReduced = -1;

  int64_t extent;
  int64_t stride;
  bool operator==(const Digit&) const = default;
};

// The element's position as digits of the domain's, most significant first and
// as few as possible. Positions ignore shapes, so a reshape changes nothing.
// Empty if the position is no such rearrangement.
using Access = std::optional<llvm::SmallVector<Digit, 3>>;

// The identity access: element i at point i.
Access InOrder(int64_t count);

// The access to a reduction's result, over the domain of its input.
Access KeptAccess(ReduceOp op);

// The access to `operand`, given the access to its op's `result`.
Access AccessThrough(mlir::OpOperand& operand, const Access& result);

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_ACCESS_H_
