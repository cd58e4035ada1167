// Proposes ways to shard a graph, and estimates each.

#ifndef TARRY_PASSES_SHARDING_PLANNER_H_
#define TARRY_PASSES_SHARDING_PLANNER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "passes/analysis/options.h"
#include "passes/sharding/axes.h"
#include "passes/sharding/cost.h"
#include "passes/sharding/gathers.h"
#include "passes/sharding/plan.h"
#include "passes/sharding/propagation.h"

namespace tarry::sharding {

struct Proposal {
  // The estimated time, with a penalty for splitting state over hosts: a
  // process can then neither read it alone nor save it if another is lost.
  double WeightedSeconds() const;

  Strategy strategy;
  Plan plan;
  double held_bytes = 0;  // See `HeldBytes`.
  GatherLimits limits;
  GatherSchedule schedule;
  Estimate estimate;
};

class Planner {
 public:
  Planner(mlir::func::FuncOp function, const PassOptions& options);

  // The proposal to take if memory allows it. Explains the choice in `notes`.
  Proposal Fastest(std::vector<std::string>& notes) const;
  // Proposals that split all large tensors, the fastest first.
  std::vector<Proposal> Frugal() const;
  // Gives `proposal` other buckets and gathers.
  void Reschedule(Proposal& proposal, GatherLimits limits) const;
  // A size for its buckets that leaves most of the memory to other things.
  int64_t FrugalBucketBytes(const Proposal& proposal) const;

  // Such as "7 of 9 operations over 2 devices, with ...".
  std::string Describe(const Proposal& proposal) const;

 private:
  Proposal Propose(Strategy strategy) const;
  Proposal FastestAlongAxes(std::vector<std::string>& notes) const;
  Proposal WidestSplit() const;
  // With data parallelism, and with the kinds of tensor parallelism.
  std::vector<Strategy> StrategiesWith(StateCriteria state) const;
  // Whether giving tensors homes could make the graph faster.
  bool HasState(StateCriteria state) const;
  // A variant of `proposal` that puts no huge tensor together, if it does.
  std::optional<Proposal> AroundHugeTensors(const Proposal& proposal) const;
  // The memory that `proposal` leaves for temporaries.
  int64_t SpareBytes(const Proposal& proposal) const;
  std::string DescribeSpeeds() const;

  const PassOptions& options_;
  const AxisGraph graph_;
};

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_PLANNER_H_
