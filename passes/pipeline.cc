#include "passes/pipeline.h"

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "llvm/Support/MathExtras.h"
#include "passes/analysis/cost.h"
#include "passes/contractions/attention.h"
#include "passes/contractions/epilogue.h"
#include "passes/contractions/expand.h"
#include "passes/contractions/layout.h"
#include "passes/contractions/library_attention.h"
#include "passes/contractions/pack_filters.h"
#include "passes/contractions/packing.h"
#include "passes/contractions/padding.h"
#include "passes/contractions/pointwise.h"
#include "passes/contractions/routines.h"
#include "passes/fusion/fusion.h"
#include "passes/fusion/long_rows.h"
#include "passes/recompute/blocks.h"
#include "passes/recompute/report.h"
#include "passes/recompute/rewrite.h"
#include "passes/schedule/provisional_writes.h"
#include "passes/sharding/batch_major.h"
#include "passes/simplify/channel_scales.h"
#include "passes/simplify/collisions.h"
#include "passes/simplify/hoist.h"
#include "passes/simplify/outer_splits.h"
#include "passes/simplify/simplify.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry {
namespace {

using ::mlir::func::FuncOp;

// Rejects huge sizes, since later stages multiply them without checks.
absl::Status CheckSize(mlir::Value value) {
  constexpr int64_t kMaxBytes = int64_t{1} << 60;
  int64_t bytes = BytesOf(ElementOf(value));
  for (int64_t size : ShapeOf(value)) {
    if (llvm::MulOverflow(bytes, std::max<int64_t>(size, 1), bytes) ||
        bytes > kMaxBytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("out of memory: a tensor of sizes [",
                       absl::StrJoin(ShapeOf(value), ", "), "] is too large"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSizes(FuncOp function) {
  for (mlir::Value value : function.getArguments()) {
    RETURN_IF_ERROR(CheckSize(value));
  }
  for (mlir::Operation& op : function.front()) {
    for (mlir::Value value : op.getResults()) RETURN_IF_ERROR(CheckSize(value));
  }
  return absl::OkStatus();
}

void CountFlops(FuncOp function, PassContext& context) {
  for (mlir::Operation& op : function.front()) {
    if (llvm::AddOverflow(context.dot_flops, FlopsOf(&op), context.dot_flops))
      context.dot_flops = INT64_MAX;
  }
}

void WorkInBlocksAndReport(FuncOp function, PassContext& context) {
  context.blocks = WorkInBlocks(function, context.storable_bytes);
  if (context.blocks <= 1) {
    llvm::append_range(context.notes, DescribeImplicitValues(
                                          function, context.storable_bytes));
    return;
  }
  context.notes.push_back(absl::StrFormat(
      "A value that needs a library is not worth storing, or is over %s, so "
      "each reader makes it anew in up to %d blocks.",
      InBytes(static_cast<double>(context.storable_bytes)), context.blocks));
}

}  // namespace

std::span<const Pass> AllPasses() {
  using enum Pass::Stage;
  using Options = const PassOptions&;
  const auto simplify = [](FuncOp function, Options) { Simplify(function); };
  const auto packs = [](Options options) {
    return options.optimize && options.device.packs_operands;
  };
  static const absl::NoDestructor<std::vector<Pass>> passes({
      {kWholeGraph, "simplify", "Simplify, and remove common and dead code",
       simplify},
      {kWholeGraph, "keep-implicit",
       "Rewrite what would force a large value into memory",
       [](FuncOp function, Options) { KeepImplicit(function); }},
      {kWholeGraph, "make-batch-major",
       "Flatten rows with the batch outermost, so that it can be split",
       MakeBatchMajor, [](Options options) { return options.mesh.size() > 1; }},
      {kEachDevice, "make-splits-outermost",
       "Give collectives contiguous parts to gather and scatter",
       MakeSplitsOutermost,
       [](Options options) {
         return options.device.needs_contiguous_parts &&
                options.mesh.size() > 1;
       }},
      {kEachDevice, "simplify-shard", "Simplify again, after sharding",
       simplify, [](Options options) { return options.mesh.size() > 1; }},
      {kEachDevice, "count-flops",
       "Count the work of the products, before any is expanded", CountFlops},
      {kEachDevice, "fold-channel-scales",
       "Fold batch norm and the like into invariant weights",
       [](FuncOp function, Options) { FoldChannelScales(function); },
       [](Options options) { return options.optimize; }},
      {kEachDevice, "expand-attention",
       "Spell out the attention that no routine takes", ExpandAttention},
      {kEachDevice, "expand-contractions",
       "Spell out the dots and convolutions that no routine should get",
       ExpandContractions},
      {kEachDevice, "multiply-channels-first",
       "Turn convolutions into dots, if all of them are pointwise",
       [](FuncOp function, Options) { MultiplyChannelsFirst(function); },
       packs},
      {kEachDevice, "assign-layouts", "Keep convolutions channels-last",
       AssignLayouts},
      {kEachDevice, "work-in-blocks",
       "Compute values that are too large a block at a time",
       WorkInBlocksAndReport},
      {kEachDevice, "multiply-pointwise",
       "Turn the pointwise convolutions into dots",
       [](FuncOp function, Options) { MultiplyPointwise(function); }, packs},
      {kEachDevice, "resolve-collisions",
       "Let the last of a scatter's updates stay",
       [](FuncOp function, Options) { ResolveCollisions(function); },
       [](Options options) {
         return options.device.scatters_race &&
                (options.mesh.size() > 1 || options.deterministic);
       }},
      {kEachDevice, "split-long-rows",
       "Find a long softmax's statistics in one pass", SplitLongRows,
       [](Options options) {
         return options.optimize && options.device.longest_resident_row > 0;
       }},
      {kEachDevice, "pad-dots", "Align the rows that tensor cores read",
       PadDots,
       [](Options options) {
         return options.optimize && options.device.row_alignment_bytes > 1;
       }},
      {kEachDevice, "absorb-biases",
       "Let the library add a bias or a matrix to a dot", AbsorbBiases,
       [](Options options) {
         return options.optimize &&
                (options.device.matmul_bias || options.device.matmul_epilogues);
       }},
      {kEachDevice, "pack-operands",
       "Pack the matrices that many products will read",
       [](FuncOp function, Options) { PackOperands(function); }, packs},
      {kEachDevice, "select-routines",
       "Turn dots, convolutions and attention into calls", SelectRoutines},
      {kEachDevice, "pack-filters",
       "Pack the invariant filters, and fuse their convolutions' epilogues",
       [](FuncOp function, Options) { PackFilters(function); }, packs},
      {kEachDevice, "fuse-epilogues",
       "Let a product apply its bias, addend and activation",
       [](FuncOp function, Options) { FuseEpilogues(function); },
       [](Options options) {
         return options.optimize && options.device.fuses_epilogues;
       }},
      {kEachDevice, "mark-tunable",
       "Mark the calls that no other device repeats", MarkTunable,
       [](Options options) {
         return options.optimize && options.device.tunes;
       }},
      {kEachDevice, "offer-attention",
       "Let tuning give attention to the library",
       [](FuncOp function, Options) { OfferAttention(function); },
       [](Options options) {
         return options.optimize && options.device.attention.has_library;
       }},
      {kEachDevice, "hoist-invariants",
       "Move work on invariant values out of the graph",
       [](FuncOp function, Options) { HoistInvariants(function); },
       [](Options options) { return options.optimize; }},
      {kEachDevice, "fuse", "Group primitives into kernels", Fuse},
      {kEachDevice, "make-writes-provisional",
       "Write into a large argument before a barrier, and undo it",
       MakeWritesProvisional, [](Options options) { return options.optimize; }},
  });
  return *passes;
}

absl::Status RunPasses(
    Pass::Stage stage, FuncOp function, PassContext& context,
    absl::FunctionRef<absl::Status(std::string_view)> after) {
  for (const Pass& pass : AllPasses()) {
    if (pass.stage != stage || (pass.applies && !pass.applies(context)))
      continue;
    RETURN_IF_ERROR(CheckSizes(function));
    pass.run(function, context);
    RETURN_IF_ERROR(after(pass.name));
  }
  return absl::OkStatus();
}

}  // namespace tarry
