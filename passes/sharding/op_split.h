// How one op is divided among the devices, and what that means for its tensors.

#ifndef TARRY_PASSES_SHARDING_OP_SPLIT_H_
#define TARRY_PASSES_SHARDING_OP_SPLIT_H_

#include <array>
#include <cstdint>
#include <optional>

#include "ir/dialect.h"
#include "passes/sharding/reshard.h"
#include "support/sharding.h"

namespace tarry::sharding {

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

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_OP_SPLIT_H_
