// The ways in which a graph can be split.

#ifndef TARRY_PASSES_SHARDING_AXES_H_
#define TARRY_PASSES_SHARDING_AXES_H_

#include <cstdint>
#include <vector>

#include "ir/iteration_space.h"
#include "llvm/ADT/DenseSet.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry::sharding {

// Dimensions that are tied together by the indices of the ops between them, so
// that all of them can be split alike with no data changing device. The batch
// of a training step is one axis, and the width of a hidden layer is another.
struct Axis {
  // How many equal pieces are dealt out to the devices. This divides all the
  // dimensions, whose sizes differ where the axis passes through a reshape.
  int64_t pieces = 0;
  bool hinted = false;      // A `place` asks for it split.
  bool replicated = false;  // A `place` asks for it whole.
  bool arrives = false;     // An argument is split along it already.
  bool state = false;  // It runs through a tensor that is updated in place.
};

struct Node {
  static constexpr int64_t kNoAxis = -1;

  mlir::Operation* op = nullptr;
  // Lacks the indices along which `op` cannot be split. An extent is the most
  // pieces that its index can have.
  IterationSpace space;
  // The axis of each index. An index that comes only from broadcasts, constants
  // and iotas has none: any device can make any part of those, and a constant
  // that weights and activations happen to share must not tie them together.
  Shape axes;
  // Whether it stores a value that is far larger than the tensors behind it.
  bool expands = false;

  // Whether its work or its result is out of proportion to what it reads.
  bool heavy() const {
    return (space.combiner && !llvm::isa<GatherOp>(op)) ||
           llvm::isa<ScanOp>(op) || expands;
  }
};

struct AxisGraph {
  mlir::func::FuncOp function;
  int64_t device_count = 1;
  std::vector<Node> nodes;  // In program order.
  std::vector<Axis> axes;
  // Large values made from small ones. Making them again beats sending them.
  llvm::DenseSet<mlir::Value> implicit;
};

AxisGraph FindAxes(mlir::func::FuncOp function, int64_t device_count,
                   int64_t storable_bytes);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_AXES_H_
