// mlir-opt for the tarry dialect: runs passes on a graph and prints the result.

#include <string>

#include "codegen/opt/passes.h"
#include "ir/dialect.h"
#include "ir/nesting.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

namespace tarry {
namespace {

// Like mlir-opt's driver, but checks the nesting depth before parsing.
mlir::LogicalResult Run(const std::string& input_name,
                        const std::string& output_name,
                        mlir::DialectRegistry& registry) {
  std::string error;
  auto input = mlir::openInputFile(input_name, &error);
  if (input) {
    error = CheckNesting(input->getBuffer(), input->getBufferIdentifier())
                .message();
  }
  const auto output =
      error.empty() ? mlir::openOutputFile(output_name, &error) : nullptr;
  if (!output) {
    llvm::errs() << error << "\n";
    return mlir::failure();
  }
  const mlir::LogicalResult result =
      mlir::MlirOptMain(output->os(), std::move(input), registry,
                        mlir::MlirOptMainConfig::createFromCLOptions());
  if (succeeded(result)) output->keep();
  return result;
}

}  // namespace
}  // namespace tarry

// The wheel has room for one LLVM, so this lies in libtarry.so: see main.cc.
extern "C" int tarry_opt_main(int argc, char** argv) {
  const llvm::InitLLVM llvm_tool(argc, argv);
  tarry::RegisterPasses();
  mlir::DialectRegistry registry;
  registry.insert<tarry::TarryDialect, mlir::func::FuncDialect>();
  const auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "tarry graph passes\n", registry);
  // These two flags read no input, so do not block on stdin.
  const auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  const bool only_lists =
      config.shouldShowDialects() || config.shouldListPasses();
  return mlir::asMainReturnCode(
      tarry::Run(only_lists ? "/dev/null" : input, output, registry));
}
