// The ways in which a graph can be split.

#ifndef TARRY_PASSES_SHARDING_AXES_H_
#define TARRY_PASSES_SHARDING_AXES_H_

#include <cstdint>
#include <vector>

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "support/sharding.h"

namespace tarry::sharding {

// Dimensions that are tied together by the indices of the ops between them, so
// that all of them can be split alike with no data changing device. The batch
// of a training step is one axis, and the width of a hidden layer is another.
struct Axis {
  // The number of equal pieces distributed over the devices. It divides all the
  // dimensions, whose sizes differ where the axis passes through a reshape.
  int64_t pieces = 0;
  bool hinted = false;      // A `place` asks for it split.
  bool replicated = false;  // A `place` asks for it whole.
  bool arrives = false;     // An argument is split along it already.
  bool state = false;  // It runs through a tensor that is updated in place.
};

struct OpAxes {
  static constexpr int64_t kNoAxis = -1;

  mlir::Operation* op = nullptr;
  // Omits the indices along which `op` cannot be split. An extent is the most
  // pieces that its index can be split into.
  IterationSpace space;
  // The axis of each index. An index that comes only from broadcasts, constants
  // and iotas has none: any device can make any part of those, and a constant
  // that weights and activations happen to share must not tie them together.
  Shape axes;
  // Whether the op stores a value that is far larger than its sources.
  bool expands = false;

  // Whether the op's work or result is out of proportion to what it reads.
  bool heavy() const {
    return (space.combiner && !llvm::isa<GatherOp>(op)) ||
           llvm::isa<ScanOp, CallOp>(op) || expands;
  }
};

struct AxisGraph {
  mlir::func::FuncOp function;
  DeviceMesh mesh;
  std::vector<OpAxes> nodes;  // In program order.
  std::vector<Axis> axes;
  // The axis of each dimension of each value.
  llvm::DenseMap<mlir::Value, Shape> axes_of{};
  // Large values computed from small ones: cheaper to recompute than to send.
  llvm::DenseSet<mlir::Value> implicit;
};

AxisGraph FindAxes(mlir::func::FuncOp function, DeviceMesh mesh,
                   int64_t storable_bytes);

// Lets a gather, or a scatter that adds, be split along the dimensions of its
// table that it indexes. Each device then serves the indices in its own part.
// Any other `op` leaves `space` as it is.
void SplitTable(mlir::Operation* op, IterationSpace& space);

// Whether `parts` devices get about equal shares of `pieces`.
constexpr bool DividesEvenly(int64_t pieces, int64_t parts) {
  return pieces % parts == 0 || pieces >= 8 * parts;
}

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_AXES_H_
