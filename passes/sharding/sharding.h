// Spreads a graph over several devices: each gets a function of its own.
//
//   before     p = dot x, w           x is [8, 4]
//              r = reduce add p {dims = [0]}
//   on each    p = dot x, w           x is this device's 4 rows
//   of two     q = reduce add p {dims = [0]}
//              r = all_reduce add q
//
// axes.h finds the ways to split the graph, and selection.h picks some. state.h
// says where weights lie, and propagation.h gives each value its sharding.
// planner.h compares such plans by cost.h, fit.h takes the fastest that fits in
// memory, and partition.h writes that out, with the collectives of reshard.h.

#ifndef TARRY_PASSES_SHARDING_SHARDING_H_
#define TARRY_PASSES_SHARDING_SHARDING_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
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
  // For each of the devices that get graphs, an index into `graphs`.
  std::vector<int64_t> graph_of_device;
  // What was split, or why not, in sentences.
  std::vector<std::string> notes;

  // Estimates, as in codegen/program/forecast.h, but without rematerialisation.
  double seconds = 0, unlimited_seconds = 0;
  std::array<double, kMeshAxes.size()> sent_bytes = {};
};

// What came of compiling one device's graph within a budget.
struct Trial {
  int64_t peak_bytes = 0;
  double recompute_seconds = 0;
};

// May change `graph`. A `budget` of 0 asks for no rematerialisation.
using TryGraph = absl::FunctionRef<absl::StatusOr<Trial>(mlir::ModuleOp graph,
                                                         int64_t budget)>;

// `graph` is as in ir/graph.h, and is consumed. Any graph can be sharded. With
// one device this only removes `place`. Only `devices` get graphs, but the plan
// does not depend on them.
absl::StatusOr<ShardingResult> Shard(mlir::OwningOpRef<mlir::ModuleOp> graph,
                                     const PassOptions& options,
                                     TryGraph try_graph, Range devices);

}  // namespace tarry

#endif  // TARRY_PASSES_SHARDING_SHARDING_H_
