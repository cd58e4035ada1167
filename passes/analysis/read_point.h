// The point in a graph at which its program reads a result, such as the loss,
// before the rest of the graph has been recorded.
//
// What precedes that point must be able to run by itself. So no kernel mixes
// ops from both sides, and the earlier side runs first and overwrites nothing.

#ifndef TARRY_PASSES_ANALYSIS_READ_POINT_H_
#define TARRY_PASSES_ANALYSIS_READ_POINT_H_

#include <cstdint>

#include "ir/graph.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// On a function: the origin of the first call after the read.
inline constexpr llvm::StringLiteral kReadPointAttr = "tarry.read_point";

// False throughout a function that has no such point.
inline bool PrecedesRead(mlir::Operation* op) {
  const auto point =
      op->getParentOp()->getAttrOfType<mlir::IntegerAttr>(kReadPointAttr);
  if (!point) return false;
  const auto is_later = [&](mlir::Location location) {
    const auto call = llvm::dyn_cast<mlir::NameLoc>(location);
    return call && OriginOf(call) >= point.getInt()
               ? mlir::WalkResult::interrupt()
               : mlir::WalkResult::advance();
  };
  const auto follows = [&](mlir::Operation* part) {
    return llvm::isa<ConstantOp>(part) ? mlir::WalkResult::advance()
                                       : part->getLoc()->walk(is_later);
  };
  return !op->walk(follows).wasInterrupted();
}

}  // namespace tarry

#endif  // TARRY_PASSES_ANALYSIS_READ_POINT_H_
