// A graph is a module with one function. These are its attributes.

#ifndef TARRY_IR_GRAPH_H_
#define TARRY_IR_GRAPH_H_

#include <cstdint>
#include <optional>

#include "llvm/ADT/StringRef.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "support/sharding.h"

namespace tarry {

// A unit attribute on a 0-d argument that arrives as one of the execution's
// scalars. Such arguments follow all others.
inline constexpr llvm::StringLiteral kScalarAttr = "tarry.scalar";

// On a result: the index of an argument of the same type that nobody reads
// after this execution, so that the result may take its memory.
inline constexpr llvm::StringLiteral kDonorAttr = "tarry.donor";

// On an argument or result: for each mesh axis that splits it, the dimension
// and the unit, as in `{device = array<i64: 0, 1>}`. An argument without the
// attribute is still on the host, and the compiler chooses its sharding. So it
// does for a result without the attribute.
inline constexpr llvm::StringLiteral kShardingAttr = "tarry.sharding";
// On an argument that arrives replicated: the compiler may split it, and
// whoever runs the executable then drops the rest of each device's copy first.
inline constexpr llvm::StringLiteral kSplittableAttr = "tarry.splittable";
// On a sum: every kernel must add up its terms one by one, in order.
inline constexpr llvm::StringLiteral kInOrderAttr = "tarry.in_order";
// On a result of a fusion that reduces rows: it is a sum of the columns.
inline constexpr llvm::StringLiteral kColumnSumAttr = "tarry.column_sum";

mlir::Attribute ToAttr(mlir::MLIRContext* context, const Sharding& sharding);

// The sharding of `argument` on entry; nothing if it is still on the host.
std::optional<Sharding> ArrivalOf(mlir::BlockArgument argument);
// The sharding that a result of `function` must have, if any.
std::optional<Sharding> RequiredShardingOf(mlir::func::FuncOp function,
                                           unsigned result);

// The `axes` of a collective. Null stands for all.
mlir::ArrayAttr ToAttr(mlir::MLIRContext* context, AxisSet axes);
AxisSet AxesOf(mlir::Operation* collective);

inline mlir::func::FuncOp FunctionOf(mlir::ModuleOp graph) {
  return *graph.getOps<mlir::func::FuncOp>().begin();
}

// The number of the argument whose memory a result may take.
inline std::optional<int> DonorOf(mlir::func::FuncOp function,
                                  unsigned result) {
  const auto donor =
      function.getResultAttrOfType<mlir::IntegerAttr>(result, kDonorAttr);
  return donor ? std::optional<int>(donor.getInt()) : std::nullopt;
}

// Erases the primitives whose results nothing uses.
void RemoveDeadCode(mlir::Block& block);

// An op's location holds the name of the framework call that created it, and
// that call's number (the `origin` of `CheckOp`).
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
