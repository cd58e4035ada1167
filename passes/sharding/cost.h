// Estimates the time, memory and traffic of a sharding plan.

#ifndef TARRY_PASSES_SHARDING_COST_H_
#define TARRY_PASSES_SHARDING_COST_H_

#include <array>
#include <cstdint>

#include "llvm/ADT/ArrayRef.h"
#include "passes/analysis/options.h"
#include "passes/sharding/axes.h"
#include "passes/sharding/bucketing.h"
#include "passes/sharding/plan.h"

namespace tarry::sharding {

using BytesByAxis = std::array<double, kMeshAxes.size()>;

struct TransferCost {
  double bytes = 0;  // Of the tensor that the collective's devices share.
  BytesByAxis sent_bytes = {};  // By one device.
  double seconds = 0;
  double latency_seconds = 0;  // Paid once for a bucket.
};

// A collective over both axes runs in stages, so that a device sends only its
// own share of the tensor to other hosts.
TransferCost CostOf(const Plan& plan, mlir::Value value,
                    const Transfer& transfer, const DeviceSpeeds& speeds);

// The cost of synchronising the devices along `axes` once.
double SyncSeconds(const DeviceMesh& mesh, AxisSet axes,
                   const DeviceSpeeds& speeds);

struct Traffic {
  int64_t collectives = 0;
  double bytes = 0;
};

// All for the busiest device.
struct Estimate {
  double seconds = 0;
  double largest_bytes = 0;  // Of one tensor in memory.
  // Of every value and every collective's result, as if all were kept.
  double total_bytes = 0;
  int64_t ops = 0;
  int64_t split_ops = 0;
  std::array<Traffic, 4> traffic;  // By `Transfer::Kind`.
  BytesByAxis sent_bytes = {};
};

// The arguments, and the results that have no donor, on the busiest device.
// No plan with these shardings can have a lower peak.
double HeldBytes(const Plan& plan);

// On devices that share their cores, a plan with nothing split has all of them.
Estimate EstimateCost(const AxisGraph& graph, const Plan& plan,
                      llvm::ArrayRef<Action> actions,
                      const DeviceModel& device);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_COST_H_
