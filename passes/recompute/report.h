// Describes which large values are stored and which recomputed, for `explain`.

#ifndef TARRY_PASSES_RECOMPUTE_REPORT_H_
#define TARRY_PASSES_RECOMPUTE_REPORT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// A sentence for each different choice, in a graph that is about to be fused.
std::vector<std::string> DescribeImplicitValues(mlir::func::FuncOp function,
                                                int64_t storable_bytes);

}  // namespace tarry

#endif  // TARRY_PASSES_RECOMPUTE_REPORT_H_
