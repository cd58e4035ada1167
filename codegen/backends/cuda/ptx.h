// From MLIR to PTX.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_PTX_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_PTX_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "codegen/kernel/emit/request.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"

namespace tarry {

// Declares an entry that takes 64-bit words, and moves `b` into its body.
mlir::LLVM::LLVMFuncOp StartKernel(mlir::ImplicitLocOpBuilder& b,
                                   const std::string& name, int64_t words,
                                   int32_t most_threads);

// Emits inline PTX, in which `$0` and so on are the result, then the operands.
// An instruction with a `result` type is pure. One without may write memory,
// and gives null.
mlir::Value Assemble(mlir::ImplicitLocOpBuilder& b, const std::string& text,
                     mlir::Type result, mlir::ValueRange operands);

// Stops LLVM and the driver from unrolling the scf.for `loop`.
void KeepRolled(mlir::Operation* loop);

// 90 for "sm_90"; 0 for a name of any other form.
int CapabilityOf(const std::string& architecture);

// `emit` is as for `GenerateCode`. PTX 8.0 is what every CUDA 12 driver takes.
absl::StatusOr<std::string> GeneratePtx(
    const std::string& architecture, const DumpStage& dump,
    llvm::function_ref<void(mlir::ImplicitLocOpBuilder&)> emit,
    int version = 80);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_PTX_H_
