// mlir-opt for the tarry dialect: runs passes on a graph and prints the result.

#include <memory>
#include <string>

#include "ir/dialect.h"
#include "ir/nesting.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "passes/attention.h"
#include "passes/collisions.h"
#include "passes/expand.h"
#include "passes/fusion/fusion.h"
#include "passes/half_products.h"
#include "passes/implicit/blocks.h"
#include "passes/implicit/rewrite.h"
#include "passes/layout.h"
#include "passes/libraries.h"
#include "passes/schedule/schedule.h"
#include "passes/sharding/shard_pass.h"
#include "passes/simplify.h"

namespace tarry {
namespace {

using ::llvm::cl::desc;
using ::llvm::cl::init;
using ::mlir::func::FuncOp;

class GraphPass;

struct Entry {
  const char* flag;
  const char* description;
  void (*run)(FuncOp function, GraphPass& pass);
};

// Runs one entry of the table below. All take the same options, which describe
// the target: `--expand-contractions="matmul-dtypes=f32,f16"`.
class GraphPass
    : public mlir::PassWrapper<GraphPass, mlir::OperationPass<FuncOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GraphPass)

  explicit GraphPass(const Entry& entry) : entry_(entry) {}
  GraphPass(const GraphPass& other)
      : PassWrapper(other), entry_(other.entry_) {}

  llvm::StringRef getArgument() const override { return entry_.flag; }
  llvm::StringRef getDescription() const override { return entry_.description; }
  void runOnOperation() override { entry_.run(getOperation(), *this); }

  void getDependentDialects(mlir::DialectRegistry& registry) const override {
    registry.insert<TarryDialect>();
  }

  llvm::SmallVector<mlir::Type> ParseTypes(llvm::ArrayRef<std::string> names) {
    return llvm::map_to_vector(names, [&](const std::string& name) {
      return mlir::parseType(name, &getContext());
    });
  }

  Option<bool> gpu{*this, "gpu", desc("Compile for a GPU")};
  Option<bool> optimize{*this, "optimize", desc("Fuse"), init(true)};
  Option<int64_t> storable_bytes{*this, "storable-bytes",
                                 desc("The most that one value should take"),
                                 init(INT64_MAX)};
  ListOption<std::string> matmul_dtypes{*this, "matmul-dtypes",
                                        desc("Types with a matmul library")};
  ListOption<std::string> convolution_dtypes{
      *this, "convolution-dtypes", desc("Types with a convolution library")};

 private:
  const Entry& entry_;
};

constexpr Entry kPasses[] = {
    {"simplify", "Simplify, and remove common and dead code",
     [](FuncOp function, GraphPass&) { Simplify(function); }},
    {"keep-implicit", "Rewrite what would force a large value into memory",
     [](FuncOp function, GraphPass&) { KeepImplicit(function); }},
    {"expand-contractions", "Spell out dots and convolutions",
     [](FuncOp function, GraphPass& pass) {
       ExpandContractions(
           function,
           {.matmul_dtypes = pass.ParseTypes(pass.matmul_dtypes),
            .convolution_dtypes = pass.ParseTypes(pass.convolution_dtypes),
            .optimize = pass.optimize,
            .storable_bytes = pass.storable_bytes});
     }},
    {"assign-layouts", "Keep convolutions channels-last",
     [](FuncOp function, GraphPass& pass) {
       AssignLayouts(function, pass.gpu);
     }},
    {"work-in-blocks", "Make values that are too large a block at a time",
     [](FuncOp function, GraphPass& pass) {
       WorkInBlocks(function, pass.storable_bytes);
     }},
    {"resolve-collisions", "Let the last of a scatter's updates stay",
     [](FuncOp function, GraphPass&) { ResolveCollisions(function); }},
    {"expand-attention", "Spell out the attention that can have no kernel",
     [](FuncOp function, GraphPass& pass) {
       ExpandAttention(function, /*gpu=*/true, /*has_kernels=*/pass.gpu);
     }},
    {"fuse-attention", "Give attention its kernels",
     [](FuncOp function, GraphPass& pass) {
       FuseAttention(function, pass.gpu);
     }},
    {"absorb-biases", "Add biases within dots",
     [](FuncOp function, GraphPass& pass) {
       AbsorbBiases(function, pass.ParseTypes(pass.matmul_dtypes));
     }},
    {"narrow-dot-operands", "Let a library multiply halves into f32",
     [](FuncOp function, GraphPass& pass) {
       NarrowDotOperands(function, pass.ParseTypes(pass.matmul_dtypes));
     }},
    {"mark-tunable", "Mark the library calls that no other device repeats",
     [](FuncOp function, GraphPass&) {
       MarkTunable(function, /*alone=*/false);
     }},
    {"fuse", "Group primitives into kernels",
     [](FuncOp function, GraphPass& pass) {
       Fuse(function, {.optimize = pass.optimize,
                       .gpu = pass.gpu,
                       .storable_bytes = pass.storable_bytes});
     }},
    {"schedule",
     "Order a fused function; `exclusive` fusions overwrite nothing",
     [](FuncOp function, GraphPass&) {
       Schedule(function, [](mlir::OpResult result, mlir::Value) {
         return !result.getOwner()->hasAttr("exclusive");
       });
     }},
};

// As mlir-opt does, but with a look at the text before the parser has it.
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

int main(int argc, char** argv) {
  const llvm::InitLLVM llvm_tool(argc, argv);
  for (const tarry::Entry& entry : tarry::kPasses) {
    mlir::registerPass(
        [&entry] { return std::make_unique<tarry::GraphPass>(entry); });
  }
  mlir::registerPass(tarry::CreateShardPass);
  mlir::DialectRegistry registry;
  registry.insert<tarry::TarryDialect, mlir::func::FuncDialect>();
  const auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "tarry graph passes\n", registry);
  // These two read no input, and so do not wait for any.
  const auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  const bool only_lists =
      config.shouldShowDialects() || config.shouldListPasses();
  return mlir::asMainReturnCode(
      tarry::Run(only_lists ? "/dev/null" : input, output, registry));
}
