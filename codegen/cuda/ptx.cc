#include "codegen/cuda/ptx.h"

#include "absl/base/call_once.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "codegen/cuda/libdevice.h"
#include "codegen/kernel/llvm_pipeline.h"
#include "llvm/Support/TargetSelect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace tarry {
namespace {

namespace LLVM = ::mlir::LLVM;
using ::mlir::NVVM::NVVMDialect;

// Inlines libdevice and tidies up. The driver's compiler does the rest.
// Arithmetic must end up scalar: NVPTX stores a <2 x float> that was truncated
// to halves without converting it.
constexpr char kPasses[] =
    "nvvm-reflect,always-inline,globaldce,"
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),loop(indvars,loop-unroll-full),"
    "loop-unroll<O2>,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "scalarizer)";

// The driver compiles PTX for any later architecture, and kernels use nothing
// that came after Hopper.
std::string OldestSufficient(const std::string& architecture) {
  int version = 0;
  const bool is_newer =
      absl::SimpleAtoi(architecture.substr(3), &version) && version > 90;
  return is_newer ? "sm_90" : architecture;
}

}  // namespace

LLVM::LLVMFuncOp StartKernel(mlir::ImplicitLocOpBuilder& b,
                             const std::string& name, int64_t words,
                             int32_t most_threads) {
  const llvm::SmallVector<mlir::Type> types(words, b.getI64Type());
  auto function = b.create<LLVM::LLVMFuncOp>(
      name,
      LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), types));
  function->setAttr(NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
  function->setAttr(NVVMDialect::getMaxntidAttrName(),
                    b.getDenseI32ArrayAttr({most_threads, 1, 1}));
  // Otherwise ptxas spills a few registers whenever that fits another block.
  function->setAttr(NVVMDialect::getMinctasmAttrName(), b.getI32IntegerAttr(1));
  b.setInsertionPointToStart(function.addEntryBlock(b));
  return function;
}

absl::StatusOr<std::string> GeneratePtx(
    const std::string& architecture, const DumpStage& dump,
    llvm::function_ref<void(mlir::ImplicitLocOpBuilder&)> emit, int version) {
  static absl::once_flag registered;
  absl::call_once(registered, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  const Machine machine{.triple = "nvptx64-nvidia-cuda",
                        .cpu = OldestSufficient(architecture),
                        .features = absl::StrCat("+ptx", version),
                        .passes = kPasses,
                        .library = Libdevice(),
                        .emits_text = true};
  return GenerateCode(machine, dump, emit);
}

}  // namespace tarry
