// The methods of `CostOpInterface`.

#include "ir/dialect.h"
#include "ir/scalar_function.h"
#include "support/routines.h"

namespace tarry {
namespace {

// One instruction to compute an element's index, and one to move the element.
constexpr double kIndexingInstructions = 2;

double Count(mlir::Value value) { return static_cast<double>(CountOf(value)); }

}  // namespace

double MapOp::getInstructions() {
  return Count(*this) * SignatureOf(getFunction()).cost;
}
double UpdateSliceOp::getInstructions() {
  return kIndexingInstructions * Count(*this);
}
double ConcatenateOp::getInstructions() {
  return kIndexingInstructions * Count(*this);
}
double GatherOp::getInstructions() {
  return kIndexingInstructions * Count(*this);
}
double ScatterOp::getInstructions() {
  return kIndexingInstructions * Count(getUpdate());
}
double ReduceOp::getInstructions() { return Count(getInput()); }

int64_t DotOp::getFlops() {
  return 2 * CountOf(*this) * ShapeOf(getLhs()).back();
}

int64_t ConvolutionOp::getFlops() {
  const ConvolutionTensors tensors = TensorsOf(*this);
  if (CountOf(tensors.filter) == 0) return 0;
  const int64_t features = ShapeOf(tensors.filter)[getFilterDims()[0]];
  return 2 * CountOf(tensors.output) * (CountOf(tensors.filter) / features);
}

// Attention and its gradients have six matmuls, divided among the five kinds.
int64_t AttentionOp::getFlops() {
  const int64_t products = getKind() == AttentionKind::kQuery ? 2 : 1;
  return products * 2 * CountOf(getOperand(kAttentionQuery)) *
         ShapeOf(getOperand(kAttentionKey))[1];
}

int64_t CallOp::getFlops() { return getWork(); }

}  // namespace tarry
