// Turns one device's fused function into a program.

#ifndef TARRY_CODEGEN_PROGRAM_FROM_MLIR_H_
#define TARRY_CODEGEN_PROGRAM_FROM_MLIR_H_

#include "absl/status/statusor.h"
#include "codegen/backends/backend.h"
#include "codegen/program/dump.h"
#include "codegen/program/forecast.h"
#include "codegen/program/fusion_code.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

struct BuiltProgram {
  proto::Program program;
  Forecast forecast;  // Only its peak and its time to recompute.
  int64_t recomputed_flops = 0;
};

// Schedules `function`, which has been through `Fuse`, rematerialises if it
// is over the budget, plans its memory and lists its steps. `generic` and
// `adapt` are as for `FusionCode::Lower`.
absl::StatusOr<BuiltProgram> BuildProgram(mlir::func::FuncOp function,
                                          const Backend& backend,
                                          const PassOptions& options,
                                          bool generic, FusionCode::Adapt adapt,
                                          AddKernel add_kernel, Dumper& dumper);

}  // namespace tarry

#endif  // TARRY_CODEGEN_PROGRAM_FROM_MLIR_H_
