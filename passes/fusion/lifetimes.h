// How long values live if a graph's ops run one by one, in their order.

#ifndef TARRY_PASSES_FUSION_LIFETIMES_H_
#define TARRY_PASSES_FUSION_LIFETIMES_H_

#include <cstdint>
#include <vector>

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace tarry {

class Lifetimes {
 public:
  // `must_store` tells the ops whose results take memory however they are
  // fused, such as library calls and long reductions.
  Lifetimes(mlir::Block& block,
            llvm::function_ref<bool(mlir::Operation*)> must_store);

  // A `value` that is left to its readers keeps all its `loads` alive until the
  // last of them has run. Says whether storing it would hold less memory, as
  // for one row of a large temporary.
  bool IsLighterThanItsLoads(mlir::Value value,
                             llvm::ArrayRef<mlir::Value> loads) const;

 private:
  // Times are the ops' places in the block.
  llvm::DenseMap<mlir::Operation*, int64_t> times_;
  llvm::DenseMap<mlir::Value, int64_t> last_reads_;
  // For each time, how many of the ops before it must store a result.
  std::vector<int64_t> stores_before_;
};

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_LIFETIMES_H_
