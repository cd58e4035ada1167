// A sharding plan: how the ops and the values of a graph are distributed over
// the devices.

#ifndef TARRY_PASSES_SHARDING_PLAN_H_
#define TARRY_PASSES_SHARDING_PLAN_H_

#include <array>
#include <cstdint>
#include <optional>

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/sharding/reshard.h"
#include "support/sharding.h"

namespace tarry::sharding {

// A value below this size joins any all-reduce, at negligible cost.
inline constexpr int64_t kSmallBytes = 32 << 10;

// Uneven splits favour the first device, so its costs are those of the plan.
inline constexpr int64_t kBusiest = 0;

// One index of an op, cut into `pieces`. The default is no split.
struct IndexSplit {
  int64_t index = IterationSpace::kOpaque;
  int64_t pieces = 1;

  explicit operator bool() const { return index != IterationSpace::kOpaque; }
};

// The index that each axis of the mesh divides. A dot may divide its rows among
// the hosts, and its columns among each host's devices.
struct OpSplit {
  // One index over all the devices.
  static OpSplit Along(IndexSplit split) { return {{split, split}}; }

  // The split under which `tensor`, whose dimensions have `indices` in `space`,
  // has `sharding`; nothing if there is none.
  static std::optional<OpSplit> Giving(const Sharding& sharding,
                                       mlir::Value tensor,
                                       llvm::ArrayRef<int64_t> indices,
                                       const IterationSpace& space);

  bool whole() const { return !by_axis[kHostAxis] && !by_axis[kDeviceAxis]; }
  // Whether no two devices do the same part of the work.
  bool Spans(const DeviceMesh& mesh) const;

  // The sharding of `tensor`, whose dimensions have `indices`.
  Sharding ShardingOf(mlir::Value tensor, llvm::ArrayRef<int64_t> indices,
                      const DeviceMesh& mesh) const;
  // The distribution of a result of the op with `space`.
  Distribution YieldOf(mlir::OpResult result, const IterationSpace& space,
                       const DeviceMesh& mesh) const;

  std::array<IndexSplit, kMeshAxes.size()> by_axis;
};

// The distribution in which each op yields its results, and in which each use,
// the `return` included, wants its operand. Where the two differ, the value is
// resharded. A value or use with no entry is replicated.
struct Plan {
  Plan(mlir::func::FuncOp function, DeviceMesh mesh)
      : function(function), mesh(mesh) {}

  mlir::func::FuncOp function;
  DeviceMesh mesh;
  llvm::DenseMap<mlir::Value, Distribution> yielded;
  llvm::DenseMap<mlir::OpOperand*, Distribution> wanted;
  // Ops that the first device runs for all. They yield partial sums.
  llvm::DenseSet<mlir::Operation*> first_device_only;

  mlir::Block& body() const { return mlir::func::FuncOp(function).front(); }

  // Whether the two shardings give every device the same part of `value`.
  bool Coincide(mlir::Value value, Sharding a, Sharding b) const;
  // The part of a dimension of `value` that `device` holds.
  Range RangeOf(mlir::Value value, int64_t dim, Sharding sharding,
                int64_t device) const;
  // The fraction of `value` that `device` holds.
  double ShareOf(mlir::Value value, Sharding sharding, int64_t device) const;
  // The fraction of the work of `op` that `device` does.
  double ShareOf(mlir::Operation* op, int64_t device) const;
  bool IsSplit(mlir::Operation* op) const;

  // Whether `use` wants another distribution than its value is yielded in.
  bool Converts(mlir::OpOperand& use) const;
  // The collectives for `value`, which all its converting uses share.
  llvm::SmallVector<Transfer, 2> TransfersOf(mlir::Value value) const;
};

// The size of a partial value. Devices hold and combine it in its widened type,
// so that half types round once and overflow no earlier than unsplit.
int64_t PartialBytes(mlir::Value value);

// The argument whose memory a result of `function` may take, or null.
mlir::BlockArgument DonorArgumentOf(mlir::func::FuncOp function,
                                    unsigned result);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_PLAN_H_
