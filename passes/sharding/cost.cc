#include "passes/sharding/cost.h"

#include <algorithm>
#include <variant>

#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/cost.h"
#include "passes/analysis/recomputation.h"

namespace tarry::sharding {
namespace {

double LocalBytes(const Plan& plan, mlir::Value value,
                  const Sharding& sharding) {
  return static_cast<double>(BytesOf(value)) *
         plan.ShareOf(value, sharding, kBusiest);
}

class Estimator {
 public:
  Estimator(const AxisGraph& graph, const Plan& plan, const DeviceModel& device)
      : plan_(plan),
        speeds_(device.speeds),
        overlaps_(device.overlaps_collectives) {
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
    for (mlir::Value argument : plan_.body().getArguments())
      Touch(argument, plan_.yielded.lookup(argument));
    for (const Action& action : actions) {
      std::visit([&](const auto& action) { Add(action); }, action);
    }
    AwaitOperands(plan_.body().getTerminator());
    TouchOperands(plan_.body().getTerminator());
    estimate_.total_bytes += HeldBytes(plan_);
    return estimate_;
  }

 private:
  struct Sent {
    size_t stages = 0;
    double arrival = 0;
  };

  double ShareOf(mlir::Operation* op) const {
    const auto share = implicit_shares_.find(op);
    return share != implicit_shares_.end() ? share->second
                                           : plan_.ShareOf(op, kBusiest);
  }

  void Add(mlir::Operation* op) {
    AwaitOperands(op);
    ++estimate_.ops;
    estimate_.split_ops += plan_.IsSplit(op) ? 1 : 0;
    estimate_.seconds += ArithmeticSeconds(op, speeds_) * ShareOf(op);
    for (mlir::Value result : op->getResults())
      estimate_.total_bytes +=
          LocalBytes(plan_, result, plan_.yielded.lookup(result).sharding);
    if (!StoresItsTensors(op)) return;
    TouchOperands(op);
    for (mlir::Value result : op->getResults())
      Touch(result, plan_.yielded.lookup(result));
  }

  void Add(const Bucket& bucket) {
    link_free_ = std::max(link_free_, estimate_.seconds);
    for (mlir::Value value : bucket.values) {
      const Transfer transfer = plan_.TransfersOf(value)[bucket.stage];
      const TransferCost cost = CostOf(plan_, value, transfer, speeds_);
      Traffic& traffic = estimate_.traffic[transfer.kind];
      if (value == bucket.values.front()) {
        ++traffic.collectives;
        link_free_ += cost.latency_seconds;
      }
      traffic.bytes += cost.bytes;
      estimate_.total_bytes += cost.bytes;
      link_free_ += cost.seconds;
      for (const MeshAxis axis : kMeshAxes)
        estimate_.sent_bytes[axis] += cost.sent_bytes[axis];
    }
    for (mlir::Value value : bucket.values)
      sent_[value] = {bucket.stage + 1, link_free_};
    if (!overlaps_) estimate_.seconds = link_free_;
  }

  void Touch(mlir::Value value, const Distribution& distribution) {
    const double share = plan_.ShareOf(value, distribution.sharding, kBusiest);
    estimate_.seconds += MemorySeconds(value, speeds_) * share;
    estimate_.largest_bytes =
        std::max(estimate_.largest_bytes,
                 LocalBytes(plan_, value, distribution.sharding));
  }

  void TouchOperands(mlir::Operation* op) {
    for (mlir::OpOperand& use : op->getOpOperands()) {
      if (implicit_shares_.contains(use.get().getDefiningOp())) continue;
      Touch(use.get(), plan_.wanted.lookup(&use));
    }
  }

  // Also adds the collectives for those operands that are in no bucket.
  void AwaitOperands(mlir::Operation* op) {
    for (mlir::OpOperand& use : op->getOpOperands()) {
      const mlir::Value value = use.get();
      if (!plan_.Converts(use)) continue;
      const size_t stages = plan_.TransfersOf(value).size();
      for (size_t stage = sent_.lookup(value).stages; stage < stages; ++stage)
        Add(Bucket{stage, {value}});
      estimate_.seconds =
          std::max(estimate_.seconds, sent_.lookup(value).arrival);
    }
  }

  const Plan& plan_;
  const DeviceSpeeds& speeds_;
  llvm::DenseMap<mlir::Operation*, double> implicit_shares_;
  const bool overlaps_;
  llvm::DenseMap<mlir::Value, Sent> sent_;
  double link_free_ = 0;  // When the latest collective ends.
  Estimate estimate_;     // Its `seconds` are the time so far.
};

}  // namespace

TransferCost CostOf(const Plan& plan, mlir::Value value,
                    const Transfer& transfer, const DeviceSpeeds& speeds) {
  const auto members = [&](MeshAxis axis) {
    return transfer.axes[axis] ? static_cast<double>(plan.mesh.sizes[axis]) : 1;
  };
  const double hosts = members(kHostAxis), devices = members(kDeviceAxis);
  const double share = plan.ShareOf(value, transfer.after, kBusiest) *
                       (transfer.divided ? hosts * devices : 1);
  const double bytes =
      std::min(share, 1.0) * static_cast<double>(transfer.reduces()
                                                     ? PartialBytes(value)
                                                     : BytesOf(value));

  // A ring sends each byte twice for an all-reduce, and otherwise once. In an
  // all-to-all a device sends one piece of its own part to each of the others.
  TransferCost cost = {
      .bytes = bytes,
      .latency_seconds = SyncSeconds(plan.mesh, transfer.axes, speeds)};
  if (transfer.kind == Transfer::kAllToAll) {
    const double piece = bytes / (hosts * devices) / (hosts * devices);
    cost.sent_bytes = {piece * (hosts - 1) * devices, piece * (devices - 1)};
  } else {
    const double passed =
        transfer.kind == Transfer::kAllReduce ? 2 * bytes : bytes;
    cost.sent_bytes = {passed / devices * (1 - 1 / hosts),
                       passed * (1 - 1 / devices)};
  }
  const double within_host = speeds.collective_bytes_per_second;
  const double between_hosts = speeds.network_bytes_per_second > 0
                                   ? speeds.network_bytes_per_second
                                   : within_host;
  cost.seconds = cost.sent_bytes[kHostAxis] / between_hosts +
                 cost.sent_bytes[kDeviceAxis] / within_host;
  return cost;
}

double SyncSeconds(const DeviceMesh& mesh, AxisSet axes,
                   const DeviceSpeeds& speeds) {
  DeviceSpeeds slowest = speeds;
  if (axes[kHostAxis] && mesh.sizes[kHostAxis] > 1) {
    slowest.collective_latency_seconds = std::max(
        speeds.collective_latency_seconds, speeds.network_latency_seconds);
  }
  return SyncSeconds(slowest);
}

double HeldBytes(const Plan& plan) {
  double bytes = 0;
  for (mlir::Value argument : plan.body().getArguments())
    bytes += LocalBytes(plan, argument, plan.yielded.lookup(argument).sharding);
  for (mlir::OpOperand& result : plan.body().getTerminator()->getOpOperands()) {
    const Sharding sharding = plan.wanted.lookup(&result).sharding;
    const mlir::Value donor =
        DonorArgumentOf(plan.function, result.getOperandNumber());
    if (!donor || plan.yielded.lookup(donor).sharding != sharding)
      bytes += LocalBytes(plan, result.get(), sharding);
  }
  return bytes;
}

Estimate EstimateCost(const AxisGraph& graph, const Plan& plan,
                      llvm::ArrayRef<Action> actions,
                      const DeviceModel& device) {
  Estimate estimate = Estimator(graph, plan, device).Run(actions);
  const bool is_unsplit =
      estimate.split_ops == 0 &&
      llvm::all_of(estimate.traffic, [](const Traffic& traffic) {
        return traffic.collectives == 0;
      });
  if (is_unsplit && device.shares_cores)
    estimate.seconds /= static_cast<double>(plan.mesh.size());
  return estimate;
}

}  // namespace tarry::sharding
