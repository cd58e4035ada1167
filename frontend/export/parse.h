// Graphs that users write, in MLIR's text.

#ifndef TARRY_FRONTEND_EXPORT_PARSE_H_
#define TARRY_FRONTEND_EXPORT_PARSE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/MLIRContext.h"

namespace tarry::frontend {

// Returns a graph as in ir/graph.h, without the attributes that tie it to one
// execution. An error starts with `name`, a line and a column.
absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> ParseGraph(
    std::string_view text, const std::string& name, mlir::MLIRContext& context);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXPORT_PARSE_H_
