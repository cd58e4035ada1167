// From a kernel's MLIR to machine code.

#ifndef TARRY_CODEGEN_KERNEL_EMIT_LLVM_PIPELINE_H_
#define TARRY_CODEGEN_KERNEL_EMIT_LLVM_PIPELINE_H_

#include <string>

#include "absl/status/statusor.h"
#include "codegen/kernel/emit/request.h"
#include "mlir/IR/Builders.h"

namespace tarry {

// The target must have been registered with LLVM.
struct Machine {
  std::string triple;
  std::string cpu;
  std::string features;
  // In the syntax of `opt -passes`.
  std::string passes;
  // Bitcode that defines the functions that the kernel calls, if any.
  llvm::StringRef library;
  bool emits_text = false;
};

// `emit` fills an empty module with `llvm.func`s whose bodies may also use the
// arith, math, scf, vector and nvvm dialects. Safe on any thread.
absl::StatusOr<std::string> GenerateCode(
    const Machine& machine, const DumpStage& dump,
    llvm::function_ref<void(mlir::ImplicitLocOpBuilder&)> emit);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_EMIT_LLVM_PIPELINE_H_
