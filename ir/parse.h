// Parses and validates a graph that a user wrote in MLIR's text format.

#ifndef TARRY_IR_PARSE_H_
#define TARRY_IR_PARSE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/MLIRContext.h"

namespace tarry {

// Returns a graph as in ir/graph.h, without the attributes that tie it to one
// execution. An error starts with `name`, a line and a column.
absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> ParseGraph(
    std::string_view text, const std::string& name, mlir::MLIRContext& context);

}  // namespace tarry

#endif  // TARRY_IR_PARSE_H_
