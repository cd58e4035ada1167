// Turns one device's fused function into steps.

#ifndef TARRY_CODEGEN_PROGRAM_H_
#define TARRY_CODEGEN_PROGRAM_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "codegen/kernel/fusion_code.h"
#include "codegen/trace.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/executable.pb.h"
#include "support/placement.h"

namespace tarry {

// Schedules `function`, which has been through `Fuse`, plans its memory and
// lists its steps. `generic` and `add_kernel` are as for `FusionCode`.
absl::StatusOr<proto::Program> BuildProgram(
    mlir::func::FuncOp function, const proto::Target& target, bool generic,
    FusionCode::Adapt adapt, absl::FunctionRef<int(KernelSource)> add_kernel,
    Trace& trace);

proto::Tensor ToTensor(mlir::Type type, Placement placement);
mlir::Type ToElement(proto::DType dtype, mlir::MLIRContext* context);

}  // namespace tarry

#endif  // TARRY_CODEGEN_PROGRAM_H_
