// Functions and graphs in MLIR.

#ifndef TARRY_FRONTEND_COMPILE_TO_MLIR_H_
#define TARRY_FRONTEND_COMPILE_TO_MLIR_H_

#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/record/function.h"
#include "frontend/record/graph.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/MLIRContext.h"
#include "support/sharding.h"

namespace tarry::frontend {

mlir::Attribute ElementAttr(Element element, mlir::Type type);

// Checks each op against the dialect's rules. Not thread-safe.
absl::Status Verify(const Definition& definition);

// A module as in ir/graph.h, with one of `shardings` for each argument. The
// origin of a check is the index of its node in `graph`. The `fixed` offsets
// become constants, and their arguments go unused.
absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> BuildModule(
    const Graph& graph, std::span<const std::optional<Sharding>> shardings,
    std::span<const Graph::Offset> fixed, mlir::MLIRContext& context,
    std::span<const std::optional<Sharding>> result_shardings = {});

// For a padded graph, the module as passes/bounds/symbols.h describes it, which
// `BuildModule` goes on to pad.
absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> BuildUnpaddedModule(
    const Graph& graph, std::span<const std::optional<Sharding>> shardings,
    std::span<const Graph::Offset> fixed, mlir::MLIRContext& context,
    std::span<const std::optional<Sharding>> result_shardings = {});

// Lets the compiler split the arguments of `module` that are flagged.
void MarkSplittable(mlir::ModuleOp module, const std::vector<bool>& flags);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_TO_MLIR_H_
