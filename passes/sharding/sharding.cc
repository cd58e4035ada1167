#include "passes/sharding/sharding.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ir/box.h"
#include "ir/graph.h"
#include "ir/graph_builder.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/IR/OperationSupport.h"
#include "passes/analysis/cost.h"
#include "passes/sharding/fit.h"
#include "passes/sharding/partition.h"
#include "passes/sharding/planner.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry::sharding {
namespace {

void RemoveHints(mlir::func::FuncOp function) {
  for (PlaceOp place : llvm::make_early_inc_range(function.getOps<PlaceOp>())) {
    place.replaceAllUsesWith(place.getInput());
    place.erase();
  }
}

void ReplaceByGather(SliceOp slice) {
  GraphBuilder b(slice.getContext());
  b.InsertBefore(slice);
  const llvm::ArrayRef<int64_t> shape = ShapeOf(slice);
  Shape dims = FirstDims(std::ssize(shape));
  llvm::SmallVector<mlir::Value> indices;
  const Box box = Box::Of(slice);
  for (auto [dim, span] : llvm::enumerate(box.spans)) {
    if (span == Span{.size = ShapeOf(slice.getInput())[dim]}) continue;
    dims[dim] = -1;
    Shape strides(shape.size(), 0);
    strides[dim] = span.stride;
    mlir::Value index = b.Iota(span.offset, strides, shape);
    if (span.shift)
      index = b.Map(ScalarFunction::kAdd,
                    {index, b.Reindex(span.shift, {}, shape)});
    indices.push_back(index);
  }
  slice.replaceAllUsesWith(b.Gather(slice.getInput(), indices, dims, shape));
  slice.erase();
}

// Slicing along its split would put a whole table on each device. A gather of
// the same few rows can be served by the devices that have them.
void LookUpFewRows(mlir::BlockArgument table) {
  constexpr int64_t kFewOutOf = 8;
  const Split split = ArrivalOf(table).value_or(Sharding()).innermost();
  if (!split || BytesOf(table) < kSmallBytes) return;
  const int64_t size = ShapeOf(table)[split.dim];
  llvm::SmallVector<SliceOp> slices;
  int64_t rows = 0;
  for (mlir::Operation* user : table.getUsers()) {
    auto slice = llvm::dyn_cast<SliceOp>(user);
    if (!slice || ShapeOf(slice)[split.dim] == size) continue;
    slices.push_back(slice);
    rows += ShapeOf(slice)[split.dim];
  }
  if (rows <= size / kFewOutOf) llvm::for_each(slices, ReplaceByGather);
}

// Says where the arguments lie, and how many of them a device puts together.
std::string DescribeState(const Proposal& proposal) {
  const Plan& plan = proposal.plan;
  int64_t count = 0;
  double bytes = 0;
  bool spans_hosts = false;
  for (mlir::Value argument : plan.body().getArguments()) {
    const Sharding sharding = plan.yielded.lookup(argument).sharding;
    if (sharding.replicated()) continue;
    ++count;
    bytes += static_cast<double>(BytesOf(argument));
    spans_hosts |= static_cast<bool>(sharding.splits[kHostAxis]);
  }
  const GatherSchedule& schedule = proposal.schedule;
  return absl::StrCat(
      "It takes ", Counted(count, "tensor"), " of ", InBytes(bytes), " split ",
      spans_hosts || plan.mesh.sizes[kHostAxis] == 1 ? "over all devices"
                                                     : "within each host",
      schedule.distinct_bytes == 0
          ? ", and uses them where they lie."
          : absl::StrCat(", gathers ",
                         InBytes(static_cast<double>(schedule.distinct_bytes)),
                         " where they are used, and ",
                         InBytes(static_cast<double>(schedule.repeated_bytes)),
                         " again for later uses."));
}

absl::StatusOr<ShardingResult> Spread(mlir::func::FuncOp function,
                                      const PassOptions& options,
                                      TryGraph try_graph, Range devices) {
  ShardingResult result;
  llvm::for_each(function.getArguments(), LookUpFewRows);
  const Planner planner(function, options);
  Proposal proposal = planner.Fastest(result.notes);
  result.unlimited_seconds = proposal.estimate.seconds;
  if (options.memory_budget > 0 && options.policy != ShardingPolicy::kNever) {
    ASSIGN_OR_RETURN(proposal,
                     Fit(planner, std::move(proposal), options.memory_budget,
                         try_graph, result.notes));
  }
  if (proposal.strategy.state) result.notes.push_back(DescribeState(proposal));
  result.seconds = proposal.estimate.seconds;
  result.unlimited_seconds = std::min(result.unlimited_seconds, result.seconds);
  result.sent_bytes = proposal.estimate.sent_bytes;

  const Plan& plan = proposal.plan;
  for (mlir::Value argument : function.getArguments()) {
    result.arguments.push_back(plan.yielded.lookup(argument).sharding);
  }
  for (mlir::OpOperand& use : plan.body().getTerminator()->getOpOperands()) {
    result.results.push_back(plan.wanted.lookup(&use).sharding);
  }
  for (int64_t device :
       llvm::seq(devices.begin, devices.begin + devices.size)) {
    mlir::OwningOpRef graph =
        Partition(plan, proposal.schedule.actions, device);
    // Devices with equal shares are neighbours, so only the last graph can be
    // the same as this one.
    if (result.graphs.empty() ||
        !mlir::OperationEquivalence::isEquivalentTo(
            *graph, *result.graphs.back(),
            mlir::OperationEquivalence::IgnoreLocations)) {
      result.graphs.push_back(std::move(graph));
    }
    result.graph_of_device.push_back(std::ssize(result.graphs) - 1);
  }
  return result;
}

}  // namespace
}  // namespace tarry::sharding

namespace tarry {

absl::StatusOr<ShardingResult> Shard(mlir::OwningOpRef<mlir::ModuleOp> graph,
                                     const PassOptions& options,
                                     TryGraph try_graph, Range devices) {
  mlir::func::FuncOp function = FunctionOf(*graph);
  if (options.mesh.size() == 1 || options.policy == ShardingPolicy::kNever) {
    sharding::RemoveHints(function);
  }
  if (options.mesh.size() > 1) {
    return sharding::Spread(function, options, try_graph, devices);
  }
  ShardingResult result = {
      .arguments = std::vector<Sharding>(function.getNumArguments()),
      .results = std::vector<Sharding>(function.getNumResults()),
      .graph_of_device = {0}};
  for (mlir::Operation& op : function.front().without_terminator()) {
    if (llvm::isa<CostOpInterface>(op))
      result.seconds += Seconds(&op, options.device.speeds);
  }
  result.unlimited_seconds = result.seconds;
  result.graphs.push_back(std::move(graph));
  return result;
}

}  // namespace tarry
