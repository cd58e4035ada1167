// Finds the tensors that hold memory when a program needs the most.

#ifndef TARRY_CODEGEN_PROGRAM_PEAK_H_
#define TARRY_CODEGEN_PROGRAM_PEAK_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "codegen/memory/planner.h"
#include "codegen/program/forecast.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// The parameters, the results that have no donor, and the temporaries that are
// live when the arena is fullest. `plan` has a task for each op of `function`
// that is not a view, in order.
std::vector<HeldTensor> HeldAtPeak(
    mlir::func::FuncOp function, const MemoryPlan& plan,
    absl::FunctionRef<BufferId(mlir::Value)> buffer_of);

}  // namespace tarry

#endif  // TARRY_CODEGEN_PROGRAM_PEAK_H_
