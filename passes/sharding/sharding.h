// Spreads a graph over several devices: each gets a function of its own.
//
//   before     p = dot x, w           x is [8, 4]
//              r = reduce add p {dims = [0]}
//   on each    p = dot x, w           x is this device's 4 rows
//   of two     q = reduce add p {dims = [0]}
//              r = all_reduce add q
//
// axes.h finds the ways to split the graph, selection.h picks some, and
// propagation.h gives each value its sharding. cost.h compares such plans, and
// partition.h writes out the best, with the collectives of reshard.h.

#ifndef TARRY_PASSES_SHARDING_SHARDING_H_
#define TARRY_PASSES_SHARDING_SHARDING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "passes/analysis/options.h"
#include "support/sharding.h"

namespace tarry {

struct ShardingResult {
  // For every argument, scalars included, and for every result.
  std::vector<Sharding> arguments;
  std::vector<Sharding> results;
  // The distinct graphs, as in ir/graph.h but with local shapes and no `place`.
  // They have the same collectives in the same order. A result keeps its donor
  // only if both have one sharding.
  std::vector<mlir::OwningOpRef<mlir::ModuleOp>> graphs;
  // For each of this process's devices, an index into `graphs`.
  std::vector<int64_t> graph_of_device;
  // What was split, or why not, in sentences.
  std::vector<std::string> notes;
};

// `graph` is as in ir/graph.h, and is consumed. Any graph can be sharded. With
// one device this only removes `place`.
ShardingResult Shard(mlir::OwningOpRef<mlir::ModuleOp> graph,
                     const PassOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_SHARDING_SHARDING_H_
