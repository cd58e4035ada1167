// The compiler's entry point: turns a graph into an executable.

#ifndef TARRY_CODEGEN_COMPILER_H_
#define TARRY_CODEGEN_COMPILER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/program/forecast.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/MLIRContext.h"
#include "runtime/format/executable.pb.h"

namespace tarry {

namespace direct {
class Builder;
}

struct Compilation {
  proto::Executable executable;
  // What was fused and split, in sentences.
  std::vector<std::string> notes;
  // If no plan fits the memory budget, this is the one that comes nearest.
  Forecast forecast;
  int64_t kernels_compiled = 0;  // Those that were not in the cache.
};

// Holds the kernel cache. One thread at a time may use it, but others may
// meanwhile `Compile` modules that have contexts of their own.
class Compiler {
 public:
  // Either directory may be empty, for no disk cache or no dumps.
  // TARRY_VERIFY=1 verifies each graph after every stage, as dumping does.
  Compiler(const std::string& cache_dir, const std::string& dump_dir);
  ~Compiler();

  // A context in which to build graphs. Their dialects are loaded.
  static std::unique_ptr<mlir::MLIRContext> NewContext();
  // The compiler's own such context.
  mlir::MLIRContext& context();
  // Replaces the context every few graphs, since a context never frees its
  // types. Nothing from the old context may still be alive.
  void RenewContextIfWorn();

  // `module` is a graph as in ir/graph.h, and is consumed.
  absl::StatusOr<Compilation> Compile(mlir::OwningOpRef<mlir::ModuleOp> module,
                                      const proto::Target& target);

  // The same, but for the first device alone, and with no code in the kernels.
  absl::StatusOr<Compilation> Plan(mlir::OwningOpRef<mlir::ModuleOp> module,
                                   const proto::Target& target);

  // The fast path to an unfused executable for one device: see
  // codegen/direct/builder.h. `graph` is the same graph in MLIR, for dumps.
  direct::Builder StartDirectly(const proto::Target& target);
  absl::StatusOr<Compilation> Compile(direct::Builder builder,
                                      mlir::ModuleOp graph = nullptr);

  // How many kernels have gone through LLVM.
  int64_t kernels_compiled() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_COMPILER_H_
