// Sharding as a pass, for tarry-opt.

#ifndef TARRY_PASSES_SHARDING_SHARD_PASS_H_
#define TARRY_PASSES_SHARDING_SHARD_PASS_H_

#include <memory>

#include "mlir/Pass/Pass.h"

namespace tarry {

// `--shard`: replaces a graph's function by those that the devices run. Each is
// named after its first device, and the notes become the module's attribute.
std::unique_ptr<mlir::Pass> CreateShardPass();

}  // namespace tarry

#endif  // TARRY_PASSES_SHARDING_SHARD_PASS_H_
