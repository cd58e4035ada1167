#include "codegen/kernel/to_llvm.h"

#include <string>
#include <utility>

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"

namespace tarry {
namespace {

// Costs as much to set up as a small kernel does to compile, so threads keep
// it.
struct Lowerer {
  Lowerer() {
    context.loadDialect<mlir::arith::ArithDialect, mlir::cf::ControlFlowDialect,
                        mlir::LLVM::LLVMDialect, mlir::math::MathDialect,
                        mlir::NVVM::NVVMDialect, mlir::scf::SCFDialect,
                        mlir::vector::VectorDialect>();
    mlir::registerBuiltinDialectTranslation(context);
    mlir::registerLLVMDialectTranslation(context);
    mlir::registerNVVMDialectTranslation(context);
    types.emplace(&context);

    mlir::RewritePatternSet set(&context);
    // Only a target that wants them inline leaves such functions as math ops.
    mlir::populateMathPolynomialApproximationPatterns(
        set, [](llvm::StringRef) { return true; }, /*benefit=*/2);
    mlir::populateSCFToControlFlowConversionPatterns(set);
    mlir::arith::populateArithToLLVMConversionPatterns(*types, set);
    mlir::cf::populateControlFlowToLLVMConversionPatterns(*types, set);
    mlir::populateMathToLLVMConversionPatterns(*types, set);
    mlir::vector::populateVectorBroadcastLoweringPatterns(set);
    mlir::populateVectorToLLVMConversionPatterns(*types, set);
    patterns = std::move(set);
  }

  mlir::LogicalResult Lower(mlir::ModuleOp module) {
    mlir::LLVMConversionTarget target(context);
    target.addLegalDialect<mlir::NVVM::NVVMDialect>();
    target.addLegalOp<mlir::ModuleOp>();
    return mlir::applyFullConversion(module, target, patterns);
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  std::optional<mlir::LLVMTypeConverter> types;
  mlir::FrozenRewritePatternSet patterns;
};

}  // namespace

absl::StatusOr<std::unique_ptr<llvm::Module>> EmitToLlvm(
    llvm::LLVMContext& llvm_context, const DumpStage& dump,
    llvm::function_ref<void(mlir::ImplicitLocOpBuilder&)> emit) {
  thread_local Lowerer lowerer;
  std::string errors;
  const mlir::ScopedDiagnosticHandler handler(
      &lowerer.context,
      [&](mlir::Diagnostic& diagnostic) { errors += diagnostic.str() + "\n"; });

  const mlir::Location location = mlir::UnknownLoc::get(&lowerer.context);
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(location);
  auto builder =
      mlir::ImplicitLocOpBuilder::atBlockEnd(location, module->getBody());
  emit(builder);
  if (dump) {
    std::string text;
    llvm::raw_string_ostream(text) << *module;
    dump("mlir", text);
  }
  if (succeeded(mlir::verify(*module)) && succeeded(lowerer.Lower(*module))) {
    if (auto result = mlir::translateModuleToLLVMIR(*module, llvm_context)) {
      return result;
    }
  }
  return absl::InternalError("could not lower a kernel: " + errors);
}

}  // namespace tarry
