// How every value of a graph lies on the devices.

#ifndef TARRY_PASSES_SHARDING_PLAN_H_
#define TARRY_PASSES_SHARDING_PLAN_H_

#include <cstdint>
#include <optional>

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "support/placement.h"

namespace tarry::sharding {

struct Distribution {
  Placement placement;
  // If set, each device holds a tensor of the whole shape, and the value is
  // their combination.
  std::optional<Combiner> partial;
};

// Says how each op yields its result, and how it wants its operands; the
// operands of the function's `return` are among those. Where the two differ,
// the value is converted on the way. What is not mentioned is whole.
struct Plan {
  Plan(mlir::func::FuncOp function, int64_t device_count)
      : function(function), device_count(device_count) {}

  mlir::func::FuncOp function;
  int64_t device_count;
  llvm::DenseMap<mlir::Value, Distribution> yielded;
  llvm::DenseMap<mlir::OpOperand*, Distribution> wanted;
  // Ops that the first device runs for all. They yield partial sums.
  llvm::DenseSet<mlir::Operation*> solos;

  mlir::Block& body() const { return mlir::func::FuncOp(function).front(); }

  // Whether the two placements give every device the same part of `value`.
  bool Coincide(mlir::Value value, Placement a, Placement b) const;
  // The part of the split dimension of `value` that `device` holds.
  Range RangeOf(mlir::Value value, Placement placement, int64_t device) const;
  // The fraction of `value` that `device` holds.
  double ShareOf(mlir::Value value, Placement placement, int64_t device) const;
  // The fraction of the work of `op` that `device` does.
  double ShareOf(mlir::Operation* op, int64_t device) const;
  bool IsSplit(mlir::Operation* op) const;

  bool NeedsAllReduce(mlir::OpOperand& use) const;
  bool NeedsAllGather(mlir::OpOperand& use) const;
};

// The element type in which devices hold and combine a partial value. Halves
// are widened, so that they round once and overflow no earlier than unsplit.
mlir::Type PartialElement(mlir::Type element);

// The argument whose memory a result of `function` may take, or null.
mlir::BlockArgument DonorOf(mlir::func::FuncOp function, unsigned result);

// Where `argument` is when the execution starts; nothing if still on the host.
std::optional<Placement> ArrivalOf(mlir::BlockArgument argument);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_PLAN_H_
