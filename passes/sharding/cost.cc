#include "passes/sharding/cost.h"

#include <algorithm>
#include <variant>

#include "ir/iteration_space.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "passes/half_products.h"
#include "passes/implicit/analysis.h"

namespace tarry::sharding {
namespace {

// A device's rate counts two for a multiply-add, and only dots come near it.
constexpr int64_t kFlopsPerInstruction = 4;
// For one element at a computed position, which takes scalar code.
constexpr int64_t kIndexingInstructions = 8;

// A meeting takes at least as long as this much work. So however slow a device
// seems, a graph that is smaller is not worth splitting.
constexpr double kMeetingFlops = 1e6;
constexpr double kMeetingBytes = 1e5;

// No device holds more than the first.
constexpr int64_t kBusiest = 0;

int64_t InstructionsOf(mlir::Operation* op) {
  return llvm::TypeSwitch<mlir::Operation*, int64_t>(op)
      .Case([](MapOp op) {
        return CountOf(op) * SignatureOf(op.getFunction()).cost;
      })
      .Case<ReduceOp, ScanOp>([](auto op) { return CountOf(op.getInput()); })
      .Case([](GatherOp op) { return CountOf(op) * kIndexingInstructions; })
      .Case([](ScatterOp op) {
        return CountOf(op.getUpdate()) * kIndexingInstructions;
      })
      .Default([](mlir::Operation* op) { return CountOf(op->getResult(0)); });
}

// The rate of a dot, a convolution or an attention.
double DotRate(mlir::Operation* op, const DeviceSpeeds& speeds) {
  auto dot = llvm::dyn_cast<DotOp>(op);
  const mlir::Type element =
      dot ? OperandElementOf(dot) : ElementOf(op->getOperand(0));
  const bool allows_tf32 = llvm::TypeSwitch<mlir::Operation*, bool>(op)
                               .Case<DotOp, ConvolutionOp, AttentionOp>(
                                   [](auto op) { return op.getAllowTf32(); })
                               .Default(false);
  double rate = 0;
  if (element.isF16()) rate = speeds.f16_flops_per_second;
  if (element.isBF16()) rate = speeds.bf16_flops_per_second;
  if (element.isF32() && allows_tf32) rate = speeds.tf32_flops_per_second;
  if (element.isF64()) rate = speeds.f64_flops_per_second;
  return rate > 0 ? rate : speeds.flops_per_second;
}

double ArithmeticSeconds(mlir::Operation* op, const DeviceSpeeds& speeds) {
  const double seconds =
      static_cast<double>(InstructionsOf(op) * kFlopsPerInstruction) /
      speeds.flops_per_second;
  const auto dot_flops = static_cast<double>(DotFlops(op));
  return dot_flops > 0 ? seconds + dot_flops / DotRate(op, speeds) : seconds;
}

double MemorySeconds(mlir::Value value, const DeviceSpeeds& speeds) {
  return static_cast<double>(BytesOf(value)) / speeds.memory_bytes_per_second;
}

// Other ops are fused with their neighbours, and leave memory alone.
bool StoresItsTensors(mlir::Operation* op) {
  return llvm::isa<DotOp, ConvolutionOp, AttentionOp, ScatterOp, ScanOp>(op);
}

class Estimator {
 public:
  Estimator(const AxisGraph& graph, const Plan& plan,
            const DeviceSpeeds& speeds)
      : plan_(plan), speeds_(speeds) {
    // Of an implicit value, a device computes only what its readers need.
    for (const Node& node : llvm::reverse(graph.nodes)) {
      if (!graph.implicit.contains(node.op->getResult(0))) continue;
      double share = 0;
      for (mlir::OpOperand& use : node.op->getUses()) {
        share = std::max(share, ShareOf(use.getOwner()) * CoverageOf(use));
      }
      implicit_shares_[node.op] = share;
    }
  }

  Estimate Run(llvm::ArrayRef<Step> steps) {
    for (mlir::Value argument : plan_.body().getArguments()) {
      Touch(argument, plan_.yielded.lookup(argument));
      CountAllGather(argument);
    }
    for (const Step& step : steps) {
      std::visit([&](const auto& step) { Add(step); }, step);
    }
    TouchOperands(plan_.body().getTerminator());

    // A ring passes each byte on once to gather it, and twice to reduce it.
    const auto [reduces, reduced_bytes] = estimate_.all_reduces;
    const auto [gathers, gathered_bytes] = estimate_.all_gathers;
    const double others = 1 - 1 / static_cast<double>(plan_.device_count);
    estimate_.seconds +=
        static_cast<double>(reduces + gathers) * MeetingSeconds(speeds_) +
        static_cast<double>(2 * reduced_bytes + gathered_bytes) * others /
            speeds_.collective_bytes_per_second;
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
    const mlir::Value result = op->getResult(0);
    CountAllGather(result);
    if (!StoresItsTensors(op)) return;
    TouchOperands(op);
    Touch(result, plan_.yielded.lookup(result));
  }

  void Add(const Bucket& bucket) {
    ++estimate_.all_reduces.collectives;
    estimate_.all_reduces.bytes += bucket.bytes;
  }

  void Touch(mlir::Value value, const Distribution& distribution) {
    const double share = plan_.ShareOf(value, distribution.placement, kBusiest);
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

  void CountAllGather(mlir::Value value) {
    if (llvm::any_of(value.getUses(), [&](mlir::OpOperand& use) {
          return plan_.NeedsAllGather(use);
        })) {
      ++estimate_.all_gathers.collectives;
      estimate_.all_gathers.bytes += BytesOf(value);
    }
  }

  const Plan& plan_;
  const DeviceSpeeds& speeds_;
  llvm::DenseMap<mlir::Operation*, double> implicit_shares_;
  Estimate estimate_;
};

}  // namespace

double Seconds(mlir::Operation* op, const DeviceSpeeds& speeds) {
  double seconds = ArithmeticSeconds(op, speeds);
  if (!StoresItsTensors(op)) return seconds;
  for (mlir::Value operand : op->getOperands()) {
    seconds += MemorySeconds(operand, speeds);
  }
  return seconds + MemorySeconds(op->getResult(0), speeds);
}

double MeetingSeconds(const DeviceSpeeds& speeds) {
  return speeds.collective_latency_seconds +
         kMeetingFlops / speeds.flops_per_second +
         kMeetingBytes / speeds.memory_bytes_per_second;
}

Estimate EstimateCost(const AxisGraph& graph, const Plan& plan,
                      llvm::ArrayRef<Step> steps, const DeviceSpeeds& speeds) {
  return Estimator(graph, plan, speeds).Run(steps);
}

}  // namespace tarry::sharding
