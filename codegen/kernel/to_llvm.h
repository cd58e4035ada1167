// A kernel's way through MLIR.

#ifndef TARRY_CODEGEN_KERNEL_TO_LLVM_H_
#define TARRY_CODEGEN_KERNEL_TO_LLVM_H_

#include <memory>

#include "absl/status/statusor.h"
#include "codegen/kernel/backend.h"
#include "llvm/IR/Module.h"
#include "mlir/IR/Builders.h"

namespace tarry {

absl::StatusOr<std::unique_ptr<llvm::Module>> EmitToLlvm(
    llvm::LLVMContext& llvm_context, const DumpStage& dump,
    llvm::function_ref<void(mlir::ImplicitLocOpBuilder&)> emit);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_TO_LLVM_H_
