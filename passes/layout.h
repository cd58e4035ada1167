// Chooses the order in which each value's dimensions are stored.

#ifndef TARRY_PASSES_LAYOUT_H_
#define TARRY_PASSES_LAYOUT_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// Makes every convolution channels-last, as `proto::Convolution` requires, and
// keeps the values between convolutions in that order too. Arguments and
// results keep theirs. `function` has been simplified, and stays so.
void AssignLayouts(mlir::func::FuncOp function, bool gpu);

}  // namespace tarry

#endif  // TARRY_PASSES_LAYOUT_H_
