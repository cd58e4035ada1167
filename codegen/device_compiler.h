// Compiles the graphs that sharding has left, one for each device.

#ifndef TARRY_CODEGEN_DEVICE_COMPILER_H_
#define TARRY_CODEGEN_DEVICE_COMPILER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "codegen/backends/backend.h"
#include "codegen/program/dump.h"
#include "codegen/program/from_mlir.h"
#include "passes/pipeline.h"
#include "passes/sharding/sharding.h"

namespace tarry {

// The distinct kernels of an executable.
struct KernelTable {
  int operator()(KernelSource source);

  absl::flat_hash_map<std::string, int> indices;
  std::vector<KernelSource> sources;
};

// Runs the passes of `stage`, and adds what they report to `context`.
absl::Status RunStage(Pass::Stage stage, mlir::func::FuncOp function,
                      PassContext& context, Dumper& dumper);

struct DeviceCompiler {
  // Changes `graph`, and adds to `kernels` and `derivations`.
  absl::StatusOr<BuiltProgram> Compile(mlir::ModuleOp graph,
                                       const Dumper& dumper);

  const Backend& backend;
  const PassOptions& options;
  FusionCode::Adapt adapt;
  KernelTable kernels;
  std::vector<proto::Executable> derivations;
  std::vector<std::string> notes;  // From the last device compiled.
};

// What `DeviceCompiler` makes of all of a process's graphs.
struct DevicePrograms {
  std::vector<BuiltProgram> built;  // As `ShardingResult::graphs`.
  KernelTable kernels;
  std::vector<proto::Executable> derivations;
  std::vector<std::string> notes;
};

// Changes the graphs of `sharded`. The arguments that are flagged count as
// `invariant`, unless some device's program would then be over the budget.
absl::StatusOr<DevicePrograms> CompileDevices(
    const ShardingResult& sharded, const std::vector<bool>& invariant,
    const Backend& backend, const PassOptions& options, FusionCode::Adapt adapt,
    const Dumper& dumper);

// A `TryGraph` that compiles `graph` and keeps nothing.
absl::StatusOr<Trial> TryToCompile(const Backend& backend, PassOptions options,
                                   mlir::ModuleOp graph, int64_t budget);

}  // namespace tarry

#endif  // TARRY_CODEGEN_DEVICE_COMPILER_H_
