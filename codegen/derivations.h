// Compiles the work that passes/simplify/hoist.h has taken out of a graph.

#ifndef TARRY_CODEGEN_DERIVATIONS_H_
#define TARRY_CODEGEN_DERIVATIONS_H_

#include "absl/status/status.h"
#include "codegen/device_compiler.h"
#include "codegen/program/dump.h"
#include "codegen/program/from_mlir.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// Adds the derivations of `function` to those of `compiler`, with their kernels
// and a note. `built` is the program of `function`, and gains its derived
// tensors.
absl::Status CompileDerivations(mlir::func::FuncOp function,
                                const PassOptions& options,
                                const Dumper& dumper, DeviceCompiler& compiler,
                                BuiltProgram& built);

}  // namespace tarry

#endif  // TARRY_CODEGEN_DERIVATIONS_H_
