// Lets a softmax find its statistics in one pass over a row that is too long
// for registers, such as the logits of a large vocabulary. The row is cut into
// chunks that do fit. Each is summed relative to its own maximum, and the sums
// are then rescaled.
//
//   before   m = reduce max x
//            s = reduce add (exp (x - m))
//   after    mc = reduce max chunks(x)
//            sc = reduce add (exp (chunks(x) - mc))
//            m = reduce max mc
//            s = reduce add (sc * exp (mc - m))
//
// The sum of a log-softmax, which label smoothing needs, joins the same pass.

#ifndef TARRY_PASSES_FUSION_LONG_ROWS_H_
#define TARRY_PASSES_FUSION_LONG_ROWS_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

void SplitLongRows(mlir::func::FuncOp function, const PassOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_LONG_ROWS_H_
