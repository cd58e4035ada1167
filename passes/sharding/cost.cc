#include "passes/sharding/cost.h"

#include <algorithm>
#include <variant>

#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/cost.h"
#include "passes/analysis/recomputation.h"

namespace tarry::sharding {
namespace {

// Uneven splits favour the first device, so its time is that of the whole plan.
constexpr int64_t kBusiest = 0;

class Estimator {
 public:
  Estimator(const AxisGraph& graph, const Plan& plan,
            const DeviceSpeeds& speeds)
      : plan_(plan), speeds_(speeds) {
    // Of an implicit value, a device computes only what its readers need.
    for (const OpAxes& node : llvm::reverse(graph.nodes)) {
      if (!graph.implicit.contains(node.op->getResult(0))) continue;
      double share = 0;
      for (mlir::OpOperand& use : node.op->getUses()) {
        share = std::max(share, ShareOf(use.getOwner()) * CoverageOf(use));
      }
      implicit_shares_[node.op] = share;
    }
  }

  Estimate Run(llvm::ArrayRef<Action> actions) {
    for (mlir::Value argument : plan_.body().getArguments()) {
      Touch(argument, plan_.yielded.lookup(argument));
      CountTransfers(argument);
    }
    for (const Action& action : actions) {
      std::visit([&](const auto& action) { Add(action); }, action);
    }
    TouchOperands(plan_.body().getTerminator());

    // A ring sends each byte twice for an all-reduce, and otherwise once. In an
    // all-to-all each device sends only its own part.
    const double share = 1 / static_cast<double>(plan_.mesh.size());
    const std::array<double, 4> passes = {2, 1, 1, share};
    for (auto [traffic, times] : llvm::zip(estimate_.traffic, passes)) {
      estimate_.seconds +=
          static_cast<double>(traffic.collectives) * SyncSeconds(speeds_) +
          times * static_cast<double>(traffic.bytes) * (1 - share) /
              speeds_.collective_bytes_per_second;
    }
    return estimate_;
  }

 private:
  double ShareOf(mlir::Operation* op) const {
    const auto share = implicit_shares_.find(op);
    return share != implicit_shares_.end() ? share->second
                                           : plan_.ShareOf(op, kBusiest);
  }

  void Add(mlir::Operation* op) {
    ++estimate_.ops;
    estimate_.split_ops += plan_.IsSplit(op) ? 1 : 0;
    estimate_.seconds += ArithmeticSeconds(op, speeds_) * ShareOf(op);
    for (mlir::Value result : op->getResults()) CountTransfers(result);
    if (!StoresItsTensors(op)) return;
    TouchOperands(op);
    for (mlir::Value result : op->getResults())
      Touch(result, plan_.yielded.lookup(result));
  }

  void Add(const Bucket& bucket) { Count(Transfer::kAllReduce, bucket.bytes); }

  void Count(Transfer::Kind kind, int64_t bytes) {
    ++estimate_.traffic[kind].collectives;
    estimate_.traffic[kind].bytes += bytes;
  }

  void Touch(mlir::Value value, const Distribution& distribution) {
    const double share = plan_.ShareOf(value, distribution.sharding, kBusiest);
    estimate_.seconds += MemorySeconds(value, speeds_) * share;
    estimate_.largest_bytes = std::max(
        estimate_.largest_bytes, static_cast<double>(BytesOf(value)) * share);
  }

  void TouchOperands(mlir::Operation* op) {
    for (mlir::OpOperand& use : op->getOpOperands()) {
      if (implicit_shares_.contains(use.get().getDefiningOp())) continue;
      Touch(use.get(), plan_.wanted.lookup(&use));
    }
  }

  // All-reduces are counted by their buckets.
  void CountTransfers(mlir::Value value) {
    for (const Transfer& transfer : plan_.TransfersOf(value)) {
      if (transfer.kind == Transfer::kAllReduce) continue;
      Count(transfer.kind,
            transfer.joined ? BytesOf(value) : PartialBytes(value));
    }
  }

  const Plan& plan_;
  const DeviceSpeeds& speeds_;
  llvm::DenseMap<mlir::Operation*, double> implicit_shares_;
  Estimate estimate_;
};

}  // namespace

Estimate EstimateCost(const AxisGraph& graph, const Plan& plan,
                      llvm::ArrayRef<Action> actions,
                      const DeviceSpeeds& speeds) {
  return Estimator(graph, plan, speeds).Run(actions);
}

}  // namespace tarry::sharding
