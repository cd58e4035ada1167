// The pipeline: a module in, an executable out.

#ifndef TARRY_CODEGEN_COMPILER_H_
#define TARRY_CODEGEN_COMPILER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/MLIRContext.h"
#include "runtime/executable.pb.h"

namespace tarry {

namespace direct {
class Builder;
}

enum class Policy : uint8_t { kAuto, kAlways, kNever };

struct CompileOptions {
  proto::Target target;
  // Fuses, and fits kernels to their sizes. Otherwise each primitive runs alone
  // on a size-generic kernel. The collectives are the same either way.
  bool optimize = true;
  Policy sharding = Policy::kAuto;
  bool whole_results = false;  // As in `ShardingOptions`.
  // Whether the same graph has been optimised at other sizes. Those that differ
  // then become arguments of its kernels.
  bool resized = false;
};

struct Compilation {
  proto::Executable executable;
  // What was fused and split, in sentences.
  std::vector<std::string> notes;
};

// Holds the kernel cache. One thread at a time may use it.
class Compiler {
 public:
  // Either directory may be empty, for no disk cache or no dumps.
  // TARRY_VERIFY=1 verifies each graph after every stage, as dumping does.
  Compiler(const std::string& cache_dir, const std::string& dump_dir);
  ~Compiler();

  // Has the dialects of a graph loaded.
  mlir::MLIRContext& context();
  // A context never forgets a type, so ever new sizes need a new one now and
  // then. Nothing of the old one may be alive.
  void RenewContextIfWorn();

  // `module` is a graph as in ir/graph.h, and is consumed.
  absl::StatusOr<Compilation> Compile(mlir::OwningOpRef<mlir::ModuleOp> module,
                                      const CompileOptions& options);

  // The quick way to an unfused executable for one device: see
  // codegen/direct/builder.h. `graph` is the same in MLIR, if it is to be
  // dumped.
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
