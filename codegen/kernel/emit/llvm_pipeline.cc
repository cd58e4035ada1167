#include "codegen/kernel/emit/llvm_pipeline.h"

#include <memory>
#include <string>
#include <utility>

#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/IPO/Internalize.h"
#include "llvm/Transforms/Utils/Cloning.h"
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
#include "support/status.h"

namespace tarry {
namespace {

// Cached per thread: setting it up costs as much as compiling a small kernel.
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
    // A backend emits these functions as math ops only if it wants them inline.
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

// Builds a kernel in MLIR, and lowers it to an LLVM module.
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

absl::Status ToStatus(llvm::Error error) {
  return error ? absl::InternalError(llvm::toString(std::move(error)))
               : absl::OkStatus();
}

absl::Status Link(llvm::Module& module, llvm::StringRef bitcode) {
  const bool calls_out =
      llvm::any_of(module, [](const llvm::Function& function) {
        return function.isDeclaration() && !function.isIntrinsic();
      });
  if (bitcode.empty() || !calls_out) return absl::OkStatus();
  auto library =
      llvm::getLazyBitcodeModule({bitcode, "library"}, module.getContext());
  if (!library) return ToStatus(library.takeError());
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  const bool failed = llvm::Linker::linkModules(
      module, std::move(*library), llvm::Linker::LinkOnlyNeeded,
      [](llvm::Module& linked, const llvm::StringSet<>& added) {
        llvm::internalizeModule(linked, [&](const llvm::GlobalValue& value) {
          return !added.contains(value.getName());
        });
      });
  return failed ? absl::InternalError("could not link the math library")
                : absl::OkStatus();
}

absl::Status Optimize(llvm::Module& module, llvm::TargetMachine& machine,
                      const std::string& pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  llvm::ModulePassManager passes;
  RETURN_IF_ERROR(ToStatus(builder.parsePassPipeline(passes, pipeline)));
  passes.run(module, modules);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Emit(llvm::Module& module,
                                 llvm::TargetMachine& machine, bool text) {
  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr,
                                  text ? llvm::CodeGenFileType::AssemblyFile
                                       : llvm::CodeGenFileType::ObjectFile)) {
    return absl::InternalError("LLVM cannot emit code for this target");
  }
  passes.run(module);
  return std::string(code);
}

}  // namespace

absl::StatusOr<std::string> GenerateCode(
    const Machine& machine, const DumpStage& dump,
    llvm::function_ref<void(mlir::ImplicitLocOpBuilder&)> emit) {
  std::string error;
  const llvm::Triple triple(machine.triple);
  const llvm::Target* target =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) return absl::InternalError(error);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  const std::unique_ptr<llvm::TargetMachine> generator(
      target->createTargetMachine(triple, machine.cpu, machine.features,
                                  options, llvm::Reloc::PIC_));

  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  ASSIGN_OR_RETURN(const std::unique_ptr<llvm::Module> module,
                   EmitToLlvm(context, dump, emit));
  module->setTargetTriple(triple);
  module->setDataLayout(generator->createDataLayout());
  RETURN_IF_ERROR(Link(*module, machine.library));
  RETURN_IF_ERROR(Optimize(*module, *generator, machine.passes));
  if (dump) {
    std::string text;
    llvm::raw_string_ostream(text) << *module;
    dump("ll", text);
    ASSIGN_OR_RETURN(text, Emit(*llvm::CloneModule(*module), *generator, true));
    dump(machine.emits_text ? "ptx" : "s", text);
  }
  return Emit(*module, *generator, machine.emits_text);
}

}  // namespace tarry
