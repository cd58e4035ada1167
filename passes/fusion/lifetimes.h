// How long values live if a graph's ops run one by one, in program order.

#ifndef TARRY_PASSES_FUSION_LIFETIMES_H_
#define TARRY_PASSES_FUSION_LIFETIMES_H_

#include <cstdint>
#include <vector>

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "passes/analysis/liveness.h"

namespace tarry {

class Lifetimes {
 public:
  // `must_store` selects the ops whose results take memory however they are
  // fused, such as library calls and long reductions.
  Lifetimes(mlir::Block& block,
            llvm::function_ref<bool(mlir::Operation*)> must_store);

  // Whether inlining `value` would hold far more than its own size, and more
  // than `bytes`.
  bool HoldsManyLoads(mlir::Value value, llvm::ArrayRef<mlir::Value> loads,
                      double bytes) const;

  // Inlining `value` into its readers keeps all its `loads` live until the last
  // reader has run. Returns whether storing `value` would hold less memory, as
  // for one row of a large temporary.
  bool IsLighterThanItsLoads(mlir::Value value,
                             llvm::ArrayRef<mlir::Value> loads) const;

 private:
  // The bytes of `loads` that inlining `value` into its readers would keep live
  // for longer.
  double HeldBy(mlir::Value value, llvm::ArrayRef<mlir::Value> loads) const;

  // Times are the ops' places in the block.
  llvm::DenseMap<mlir::Operation*, int> times_;
  Liveness<mlir::Value> liveness_;
  // For each time, how many of the ops before it must store a result.
  std::vector<int64_t> stores_before_;
};

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_LIFETIMES_H_
