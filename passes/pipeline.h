// The passes in their order. The compiler and `tarry-opt` both read this table.

#ifndef TARRY_PASSES_PIPELINE_H_
#define TARRY_PASSES_PIPELINE_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

// The options of one run of the passes, and what the passes report.
struct PassContext : PassOptions {
  std::vector<std::string> notes;  // For `explain`, in sentences.
  int64_t dot_flops = 0;
  int64_t blocks = 0;  // The most blocks that any value is computed in.
};

struct Pass {
  // Sharding lies between the two stages: see sharding/sharding.h.
  enum Stage : uint8_t { kWholeGraph, kEachDevice };

  Stage stage;
  const char* name;  // Its flag in `tarry-opt`, and the name of its dump.
  const char* summary;
  std::function<void(mlir::func::FuncOp, PassContext&)> run;
  // Whether a compilation runs it. Null means always.
  bool (*applies)(const PassOptions&) = nullptr;
};

std::span<const Pass> AllPasses();

// Runs the passes of `stage`, and calls `after` with the name of each. Fails if
// a tensor is too large to address.
absl::Status RunPasses(Pass::Stage stage, mlir::func::FuncOp function,
                       PassContext& context,
                       absl::FunctionRef<absl::Status(std::string_view)> after);

}  // namespace tarry

#endif  // TARRY_PASSES_PIPELINE_H_
