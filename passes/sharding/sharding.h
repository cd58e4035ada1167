// Spreads a graph over several devices.

#ifndef TARRY_PASSES_SHARDING_SHARDING_H_
#define TARRY_PASSES_SHARDING_SHARDING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "support/placement.h"

namespace tarry {

// Of one device, as in `proto::Speeds`. All are positive.
struct DeviceSpeeds {
  double flops_per_second = 1e11;
  double memory_bytes_per_second = 1e10;
  double collective_bytes_per_second = 5e9;
  double collective_latency_seconds = 2e-5;
  // These may be 0, for the same as `flops_per_second`.
  double tf32_flops_per_second = 0;
  double f16_flops_per_second = 0;
  double bf16_flops_per_second = 0;
  double f64_flops_per_second = 0;
};

enum class ShardingPolicy : uint8_t {
  kAuto,    // Follows hints, and splits more where that is estimated to pay.
  kAlways,  // Splits whatever can be split.
  kNever,   // Ignores hints, and gathers arguments that arrive split.
};

struct ShardingOptions {
  int64_t device_count = 1;
  ShardingPolicy policy = ShardingPolicy::kAuto;
  int64_t storable_bytes = INT64_MAX;  // See support/recompute.h.
  DeviceSpeeds speeds;
  // All-reduces are combined up to this size.
  int64_t bucket_bytes = int64_t{16} << 20;
  // Whether a scatter combines its updates in no fixed order.
  bool atomics = false;
  // Whether a library call may round differently on each device.
  bool mixed_devices = false;
  // These keep a plan from depending on earlier graphs. An argument with no
  // placement is left whole, and so is a result that follows no hint or donor.
  bool whole_uploads = false;
  bool whole_results = false;
  // Only the devices of this process get graphs.
  int64_t process_index = 0;
  int64_t process_count = 1;
};

struct ShardingResult {
  // For every argument, scalars included, and for every result.
  std::vector<Placement> arguments;
  std::vector<Placement> results;
  // The distinct graphs, as in ir/graph.h but with local shapes and no `place`.
  // They have the same collectives in the same order. A result keeps its donor
  // only if both have one placement.
  std::vector<mlir::OwningOpRef<mlir::ModuleOp>> graphs;
  // For each of this process's devices, an index into `graphs`.
  std::vector<int64_t> graph_of_device;
  // What was split, or why not, in sentences.
  std::vector<std::string> notes;
};

// `graph` is as in ir/graph.h, and is consumed. Any graph can be sharded. With
// one device this only removes `place`.
ShardingResult Shard(mlir::OwningOpRef<mlir::ModuleOp> graph,
                     const ShardingOptions& options);

}  // namespace tarry

#endif  // TARRY_PASSES_SHARDING_SHARDING_H_
