// A graph is a module with one function. These are its attributes.

#ifndef TARRY_IR_GRAPH_H_
#define TARRY_IR_GRAPH_H_

#include <cstdint>
#include <optional>

#include "llvm/ADT/StringRef.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "support/placement.h"

namespace tarry {

// A unit attribute on a 0-d argument that arrives as one of the execution's
// scalars. Such arguments follow all others.
inline constexpr llvm::StringLiteral kScalarAttr = "tarry.scalar";

// On a result: the index of an argument of the same type that nobody reads
// after this execution, so that the result may take its memory.
inline constexpr llvm::StringLiteral kDonorAttr = "tarry.donor";

// On an argument or result: `array<i64: dim, unit>`. An argument without one is
// still on the host, and the compiler chooses where it goes.
inline constexpr llvm::StringLiteral kPlacementAttr = "tarry.placement";
// On a sum: every kernel must add up its terms one by one, in order.
inline constexpr llvm::StringLiteral kInOrderAttr = "tarry.in_order";

inline mlir::Attribute ToAttr(mlir::MLIRContext* context, Placement placement) {
  return mlir::DenseI64ArrayAttr::get(context, {placement.dim, placement.unit});
}

inline std::optional<Placement> ToPlacement(mlir::Attribute attribute) {
  auto values = llvm::dyn_cast_or_null<mlir::DenseI64ArrayAttr>(attribute);
  if (!values) return std::nullopt;
  return Placement{.dim = values[0], .unit = values[1]};
}

// An op is located by the name of the call that it comes from, and by that
// call's number, as in `CheckOp`.
inline mlir::NameLoc CallLocation(mlir::StringAttr name, int32_t origin) {
  return mlir::NameLoc::get(
      name, mlir::FileLineColLoc::get(name, static_cast<unsigned>(origin), 0));
}

inline std::optional<int32_t> OriginOf(mlir::NameLoc location) {
  auto call = llvm::dyn_cast<mlir::FileLineColLoc>(location.getChildLoc());
  if (!call) return std::nullopt;
  return static_cast<int32_t>(call.getLine());
}

}  // namespace tarry

#endif  // TARRY_IR_GRAPH_H_
