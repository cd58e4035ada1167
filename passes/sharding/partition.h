// Builds one device's graph from a sharding plan.

#ifndef TARRY_PASSES_SHARDING_PARTITION_H_
#define TARRY_PASSES_SHARDING_PARTITION_H_

#include <cstdint>

#include "llvm/ADT/ArrayRef.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "passes/sharding/bucketing.h"
#include "passes/sharding/plan.h"

namespace tarry::sharding {

// The graph that `device` runs. Its collectives do not depend on `device`.
mlir::OwningOpRef<mlir::ModuleOp> Partition(const Plan& plan,
                                            llvm::ArrayRef<Action> actions,
                                            int64_t device);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_PARTITION_H_
