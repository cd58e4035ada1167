#include "passes/fusion/roots.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/graph.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/cost.h"
#include "passes/analysis/recomputation.h"
#include "passes/fusion/lifetimes.h"
#include "passes/fusion/unshare.h"

namespace tarry {
namespace {

// A reduction this short, such as a 3x3 window, is inlined like a map.
constexpr int64_t kLongestInlinedReduction = 9;
constexpr int64_t kShortestVector = 4;
// How many maps the search for a gather passes through.
constexpr int kDeepestGather = 4;
// Bound a kernel's compile time and its number of arguments.
constexpr int64_t kMostInlinedOps = 96;
constexpr size_t kMostLoads = 24;
// Over the budget, this share of it is worth a store to free.
constexpr double kNotableShare = 1.0 / 32;

// Whether `op` is better done by writing into its first operand's memory.
bool ShouldUpdateInPlace(mlir::Operation* op) {
  auto update = llvm::dyn_cast<UpdateSliceOp>(op);
  if (!update) return llvm::isa<ScatterOp>(op);
  return !update.getInput().getDefiningOp<ConstantOp>() &&
         4 * CountOf(update.getUpdate()) <= CountOf(update);
}

// Inlined, a block matrix would read all of its blocks for each element.
bool IsBlockMatrix(ConcatenateOp op) {
  return llvm::all_of(op.getInputs(), [&](mlir::Value piece) {
    auto blocks = piece.getDefiningOp<ConcatenateOp>();
    return blocks && blocks.getDim() != op.getDim();
  });
}

// Whether `value` is a formula of rows that are gathered whole.
bool HasGatheredRows(mlir::Value value, int depth = kDeepestGather) {
  if (auto gather = value.getDefiningOp<GatherOp>())
    return gather.getDims().back() == std::ssize(ShapeOf(value)) - 1;
  auto map = value.getDefiningOp<MapOp>();
  return map && depth > 0 &&
         llvm::any_of(map.getInputs(), [&](mlir::Value input) {
           return HasGatheredRows(input, depth - 1);
         });
}

// An inlined reduction takes one term at a time. Along gathered rows, that
// would gather each element, where a kernel of its own loads a row at once.
bool ShouldInline(ReduceOp op) {
  const int64_t last = std::ssize(ShapeOf(op.getInput())) - 1;
  return TermsOf(op) <= kLongestInlinedReduction &&
         (TermsOf(op) < kShortestVector ||
          op.getDims() != llvm::ArrayRef(last) ||
          !HasGatheredRows(op.getInput()));
}

// What it takes to compute one element of a value from stored ones.
struct InlineCost {
  int64_t ops = 0;
  double instructions = 0;
  llvm::SmallVector<mlir::Value> loads;
};

// How many elements of each value its readers evaluate, in all.
llvm::DenseMap<mlir::Value, double> CountDemand(mlir::Block& block,
                                                const Roots& roots) {
  llvm::DenseMap<mlir::Value, double> demand;
  for (mlir::Operation& op : llvm::reverse(block)) {
    if (roots.RoleOf(&op) == Role::kExternal) continue;
    const auto count = static_cast<double>(CountOf(op.getResult(0)));
    for (auto [i, operand] : llvm::enumerate(op.getOperands())) {
      if (llvm::is_contained(op.getOperands().take_front(i), operand)) continue;
      double reads = static_cast<double>(CountOf(operand));
      if (i == 0 && llvm::isa<MovementLike>(&op)) {
        reads = demand.lookup(op.getResult(0)) +
                (roots.RoleOf(&op) == Role::kLoop ? count : 0);
      } else if (llvm::isa<GatherOp>(op) ||
                 (llvm::isa<ConcatenateOp, UpdateSliceOp>(op) &&
                  roots.RoleOf(&op) != Role::kStandalone)) {
        reads = count;
      }
      demand[operand] += reads;
    }
  }
  return demand;
}

// The value to store for `value`: its narrower source if `value` only widens a
// computed value, and otherwise `value` itself.
mlir::Value NarrowFormOf(mlir::Value value) {
  MapOp map = MapOf(value, ScalarFunction::kConvert);
  if (!map) return value;
  const mlir::Value source = map.getOperand(0);
  mlir::Operation* producer = source.getDefiningOp();
  const bool is_computed =
      producer != nullptr && !llvm::isa<MovementLike>(producer);
  return is_computed && BytesOf(source) < BytesOf(value) ? NarrowFormOf(source)
                                                         : value;
}

bool IsWorthStoring(mlir::Value value, const InlineCost& cost, double demand,
                    const FusionOptions& options) {
  if (cost.ops > kMostInlinedOps || cost.loads.size() > kMostLoads) {
    return true;
  }
  const int64_t count = CountOf(value);
  if (count <= 1) return false;  // Hoisted out of every loop.
  const auto as_large = [&](mlir::Value load) {
    return CountOf(load) >= count;
  };
  if (!options.optimize) {
    // Even unfused, a product on its way into a reduction must not be stored.
    return llvm::any_of(cost.loads, as_large);
  }
  double loaded_bytes = 0;
  for (mlir::Value load : cost.loads)
    loaded_bytes += static_cast<double>(BytesOf(load));
  return IsCheaperStored(value, cost.instructions, loaded_bytes, demand,
                         options.device);
}

// Whether `value` adds up whole results of libraries or scatters, as the
// gradient of a weight that is used many times does.
bool IsPartialSum(mlir::Value value, const InlineCost& cost,
                  const Roots& roots) {
  return MapOf(value, ScalarFunction::kAdd) &&
         llvm::all_of(cost.loads, [&](mlir::Value term) {
           mlir::Operation* op = term.getDefiningOp();
           return CountOf(term) == CountOf(value) &&
                  (op == nullptr || roots.RoleOf(op) == Role::kExternal ||
                   roots.RoleOf(op) == Role::kStandalone);
         });
}

}  // namespace

Roots::Roots(mlir::Block& block, const FusionOptions& options) {
  const auto implicit =
      ImplicitValues::ForKernels(block, options.storable_bytes);
  for (mlir::Operation& op : block) {
    const auto decision = op.getNumResults() == 1
                              ? implicit.DecisionFor(op.getResult(0))
                              : ImplicitValues::Decision::kOrdinary;
    if (decision == ImplicitValues::Decision::kImplicit) continue;
    MarkRequired(&op, options.optimize);
    if (decision != ImplicitValues::Decision::kOrdinary &&
        !llvm::isa<MovementLike>(&op)) {
      RequireStored(op.getResult(0));
    }
  }

  const llvm::DenseMap<mlir::Value, double> demand = CountDemand(block, *this);
  std::optional<Lifetimes> lifetimes;
  if (options.short_lives || options.over_budget) {
    lifetimes.emplace(block, [&](mlir::Operation* op) {
      return RoleOf(op) != Role::kInlined && RoleOf(op) != Role::kView;
    });
  }
  llvm::DenseMap<mlir::Value, InlineCost> costs;
  for (mlir::Operation& op : block) {
    if (RoleOf(&op) != Role::kInlined && !llvm::isa<MovementLike>(&op))
      continue;
    InlineCost cost;
    const auto load = [&](mlir::Value value) {
      if (!llvm::is_contained(cost.loads, value)) {
        cost.loads.push_back(value);
      }
    };
    for (mlir::OpOperand& operand : op.getOpOperands()) {
      if (IsLoaded(operand)) {
        load(operand.get());
        continue;
      }
      const InlineCost& part = costs[operand.get()];
      cost.ops += part.ops;
      cost.instructions += part.instructions;
      llvm::for_each(part.loads, load);
    }
    const mlir::Value value = op.getResult(0);
    if (!llvm::isa<MovementLike>(&op)) {
      cost.ops = (cost.ops + 1) * TermsOf(&op);
      cost.instructions =
          cost.instructions * static_cast<double>(TermsOf(&op)) +
          InstructionsPerElement(&op);
      // Saturate: shared operands count twice, so the count could overflow.
      cost.ops = std::min(cost.ops, kMostInlinedOps + 1);
      const mlir::Value kept = options.optimize ? NarrowFormOf(value) : value;
      if (!implicit.Contains(value) && !implicit.Contains(kept) &&
          IsWorthStoring(kept, cost, demand.lookup(value), options)) {
        RequireStored(kept);
        if (kept != value)
          cost = {.ops = 1, .instructions = 1, .loads = {kept}};
      }
    }
    if (options.over_budget && RoleOf(&op) == Role::kInlined &&
        IsPartialSum(value, cost, *this) && !implicit.Contains(value) &&
        lifetimes->HoldsManyLoads(
            value, cost.loads,
            kNotableShare * static_cast<double>(options.memory_budget))) {
      // Merged with the next partial sum, it would hold its terms after all.
      roles_[&op] = Role::kStandalone;
    }
    if (options.short_lives && !implicit.Contains(value) &&
        lifetimes->IsLighterThanItsLoads(value, cost.loads)) {
      RequireStored(value);
      if (llvm::isa<MovementLike>(&op)) copies_.insert(&op);
    }
    costs[value] = std::move(cost);
  }
}

void Roots::RequireStored(mlir::Value value) {
  mlir::Operation* op = value.getDefiningOp();
  if (op == nullptr || RoleOf(op) != Role::kInlined) return;
  if (KeepsOrder(op)) {
    roles_[op] = Role::kView;
    RequireStored(op->getOperand(0));
  } else {
    roles_[op] =
        llvm::isa<ConcatenateOp, CheckOp>(op) ? Role::kStandalone : Role::kLoop;
  }
}

void Roots::MarkRequired(mlir::Operation* op, bool optimize) {
  if (CheckOp check = OwnCheckOf(op); optimize && check && check->hasOneUse()) {
    roles_[check] = Role::kInlined;
    roles_[op] = Role::kStandalone;
  }
  if (llvm::isa<CallLike, CollectiveLike, mlir::func::ReturnOp>(op)) {
    roles_[op] = Role::kExternal;
    for (mlir::Value operand : op->getOperands()) RequireStored(operand);
  } else if (ShouldUpdateInPlace(op)) {
    roles_[op] = Role::kStandalone;
    RequireStored(op->getOperand(0));
  } else if (llvm::isa<CheckOp, ScanOp>(op) ||
             (llvm::isa<ConcatenateOp>(op) &&
              (!optimize || op->getNumOperands() > kMostInlinedPieces ||
               IsBlockMatrix(llvm::cast<ConcatenateOp>(op))))) {
    roles_[op] = Role::kStandalone;
  } else if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) {
    if (!op->hasAttr(kInOrderAttr) && (!optimize || !ShouldInline(reduce))) {
      roles_[op] = Role::kReduction;
    }
  }
}

bool Roots::IsLoaded(mlir::OpOperand& operand) const {
  mlir::Operation* op = operand.get().getDefiningOp();
  if (op == nullptr || IsUpdatedInPlace(operand)) return true;
  return RoleOf(op) != Role::kInlined &&
         (!llvm::isa<MovementLike>(op) || copies_.contains(op));
}

bool Roots::IsUpdatedInPlace(mlir::OpOperand& operand) const {
  return operand.getOperandNumber() == 0 &&
         RoleOf(operand.getOwner()) == Role::kStandalone &&
         ShouldUpdateInPlace(operand.getOwner());
}

mlir::Value Roots::BaseOf(mlir::Value value) const {
  while (RoleOf(value.getDefiningOp()) == Role::kView) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return value;
}

}  // namespace tarry
