#include "passes/fusion/access.h"

#include <numeric>

#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using Digits = Access::value_type;

void Append(Digits& digits, Digit digit) {
  if (digit.extent == 1) return;
  if (digits.empty() || digits.back().stride != digit.stride * digit.extent) {
    digits.push_back(digit);
  } else {
    digits.back() = {digits.back().extent * digit.extent, digit.stride};
  }
}

// Distributes `digits` over the dimensions of `shape`, splitting as needed.
std::optional<llvm::SmallVector<Digits>> ByDimension(
    Digits digits, llvm::ArrayRef<int64_t> shape) {
  llvm::SmallVector<Digits> dealt(shape.size());
  for (int64_t dim = std::ssize(shape) - 1; dim >= 0; --dim) {
    for (int64_t left = shape[dim]; left != 1;) {
      Digit& last = digits.back();
      const int64_t taken = std::gcd(left, last.extent);
      if (taken == 1) return std::nullopt;
      dealt[dim].insert(dealt[dim].begin(), {taken, last.stride});
      left /= taken;
      last.extent /= taken;
      if (last.stride != Digit::kReduced) last.stride *= taken;
      if (last.extent == 1) digits.pop_back();
    }
  }
  return dealt;
}

}  // namespace

Access InOrder(int64_t count) {
  if (count == 0) return std::nullopt;
  Digits digits;
  Append(digits, {count, 1});
  return digits;
}

Access KeptAccess(ReduceOp op) {
  const llvm::ArrayRef<int64_t> shape = ShapeOf(op.getInput());
  Digits digits;
  for (auto [dim, stride] : llvm::enumerate(DenseStrides<Shape>(shape))) {
    if (!llvm::is_contained(op.getDims(), dim)) {
      Append(digits, {shape[dim], stride});
    }
  }
  return digits;
}

Access AccessThrough(mlir::OpOperand& operand, const Access& result) {
  mlir::Operation* op = operand.getOwner();
  if (!result || llvm::isa<MapOp, ReshapeOp>(op)) return result;
  if (CountOf(operand.get()) == 0) return std::nullopt;
  const auto dealt = ByDimension(*result, ShapeOf(op->getResult(0)));
  if (!dealt) return std::nullopt;

  const IterationSpace space = IterationSpaceOf(op);
  Digits digits;
  for (auto [index, size] :
       llvm::zip(space.operands[operand.getOperandNumber()],
                 ShapeOf(operand.get()))) {
    if (size == 1) continue;
    if (index == IterationSpace::kOpaque) return std::nullopt;
    if (space.IsReduced(index)) {
      Append(digits, {size, Digit::kReduced});
      continue;
    }
    const auto dim = PositionOf(index, space.results[0]);
    for (Digit digit : (*dealt)[dim]) Append(digits, digit);
  }
  return digits;
}

}  // namespace tarry
