#include "passes/fusion/roots.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/graph.h"
#include "ir/scalar_function.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/fusion/lifetimes.h"
#include "passes/implicit/analysis.h"

namespace tarry {
namespace {

// A reduction this short, such as a 3x3 window, is an expression like another.
constexpr int64_t kLongestInlinedReduction = 9;
// An inlined concatenation evaluates every piece at every point.
constexpr size_t kMostInlinedPieces = 4;
// Bound a kernel's compile time and its number of arguments.
constexpr int64_t kMostInlinedOps = 96;
constexpr size_t kMostLoads = 24;
// The bytes that memory moves in the time of one instruction on one element.
constexpr double kCpuBytesPerInstruction = 0.25;
constexpr double kGpuBytesPerInstruction = 0.1;

bool IsMovement(mlir::Operation* op) {
  return llvm::isa<ConstantOp, IotaOp, ReindexOp, ReshapeOp, SliceOp>(op);
}

// Whether `op` leaves every element where it is.
bool KeepsMemory(mlir::Operation* op) {
  auto reindex = llvm::dyn_cast<ReindexOp>(op);
  if (!reindex) return llvm::isa<ReshapeOp>(op);
  int64_t last = -1;
  for (auto [dim, size] :
       llvm::zip(reindex.getDims(), ShapeOf(reindex.getInput()))) {
    if (size != 1 && dim <= std::exchange(last, dim)) return false;
  }
  return CountOf(reindex) == CountOf(reindex.getInput());
}

// Whether `op` is better done by writing into its first operand's memory.
bool ShouldUpdateInPlace(mlir::Operation* op) {
  auto update = llvm::dyn_cast<UpdateSliceOp>(op);
  if (!update) return llvm::isa<ScatterOp>(op);
  return !update.getInput().getDefiningOp<ConstantOp>() &&
         4 * CountOf(update.getUpdate()) <= CountOf(update);
}

int64_t ReducedCount(ReduceOp op) {
  int64_t count = 1;
  for (int64_t dim : op.getDims()) count *= ShapeOf(op.getInput())[dim];
  return count;
}

// What it takes to compute one element of a value from stored ones.
struct Recipe {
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
      if (i == 0 && IsMovement(&op)) {
        reads = demand.lookup(op.getResult(0)) +
                (roots.RoleOf(&op) == Role::kLoop ? count : 0);
      } else if (llvm::isa<GatherOp, ConcatenateOp, UpdateSliceOp>(op) &&
                 roots.RoleOf(&op) != Role::kSolitary) {
        reads = count;
      }
      demand[operand] += reads;
    }
  }
  return demand;
}

// What to store for `value`: the value that it merely widens, if that is
// computed, or else itself.
mlir::Value NarrowFormOf(mlir::Value value) {
  auto map = value.getDefiningOp<MapOp>();
  if (!map || map.getFunction() != ScalarFunction::kConvert) return value;
  const mlir::Value source = map.getOperand(0);
  mlir::Operation* producer = source.getDefiningOp();
  const bool is_computed = producer != nullptr && !IsMovement(producer);
  return is_computed && BytesOf(source) < BytesOf(value) ? NarrowFormOf(source)
                                                         : value;
}

bool IsWorthStoring(mlir::Value value, const Recipe& recipe, double demand,
                    const FusionOptions& options) {
  if (recipe.ops > kMostInlinedOps || recipe.loads.size() > kMostLoads) {
    return true;
  }
  const int64_t count = CountOf(value);
  if (count <= 1) return false;  // Hoisted out of every loop.
  const auto as_large = [&](mlir::Value load) {
    return CountOf(load) >= count;
  };
  if (!options.optimize) {
    // Even unfused, a product on its way into a reduction must not be stored.
    return llvm::any_of(recipe.loads, as_large);
  }
  // All in bytes for each element.
  double compute =
      recipe.instructions *
      (options.gpu ? kGpuBytesPerInstruction : kCpuBytesPerInstruction);
  for (mlir::Value load : recipe.loads) {
    compute += static_cast<double>(BytesOf(load)) / static_cast<double>(count);
  }
  const double reuse = demand / static_cast<double>(count);
  const auto bytes = static_cast<double>(BytesOf(ElementOf(value)));
  return reuse * compute > compute + bytes + reuse * bytes;
}

}  // namespace

mlir::Value StoredFormOf(mlir::OpOperand& operand) {
  const bool is_matrix = llvm::isa<DotOp, BiasedDotOp>(operand.getOwner()) &&
                         operand.getOperandNumber() < 2;
  return is_matrix ? MatrixView(operand.get()).base : operand.get();
}

Roots::Roots(mlir::Block& block, const FusionOptions& options) {
  const auto implicit =
      ImplicitValues::ForKernels(block, options.storable_bytes);
  for (mlir::Operation& op : block) {
    const auto fate = op.getNumResults() == 1 ? implicit.FateOf(op.getResult(0))
                                              : ImplicitValues::Fate::kOrdinary;
    if (fate == ImplicitValues::Fate::kImplicit) continue;
    MarkRequired(&op, options.optimize);
    if (fate != ImplicitValues::Fate::kOrdinary && !IsMovement(&op)) {
      RequireStored(op.getResult(0));
    }
  }

  const llvm::DenseMap<mlir::Value, double> demand = CountDemand(block, *this);
  std::optional<Lifetimes> lifetimes;
  if (options.short_lives) {
    lifetimes.emplace(block, [&](mlir::Operation* op) {
      return RoleOf(op) != Role::kInlined && RoleOf(op) != Role::kView;
    });
  }
  llvm::DenseMap<mlir::Value, Recipe> recipes;
  for (mlir::Operation& op : block) {
    if (RoleOf(&op) != Role::kInlined && !IsMovement(&op)) continue;
    Recipe recipe;
    const auto load = [&](mlir::Value value) {
      if (!llvm::is_contained(recipe.loads, value)) {
        recipe.loads.push_back(value);
      }
    };
    for (mlir::OpOperand& operand : op.getOpOperands()) {
      if (IsLoaded(operand)) {
        load(operand.get());
        continue;
      }
      const Recipe& part = recipes[operand.get()];
      recipe.ops += part.ops;
      recipe.instructions += part.instructions;
      llvm::for_each(part.loads, load);
    }
    const mlir::Value value = op.getResult(0);
    if (!IsMovement(&op)) {
      auto map = llvm::dyn_cast<MapOp>(op);
      recipe.ops += 1;
      recipe.instructions += map ? SignatureOf(map.getFunction()).cost : 2;
      if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) {
        recipe.ops *= ReducedCount(reduce);
        recipe.instructions *= static_cast<double>(ReducedCount(reduce));
      }
      // A shared operand counts twice, so a long formula would overflow.
      recipe.ops = std::min(recipe.ops, kMostInlinedOps + 1);
      const mlir::Value kept = options.optimize ? NarrowFormOf(value) : value;
      if (!implicit.Contains(value) && !implicit.Contains(kept) &&
          IsWorthStoring(kept, recipe, demand.lookup(value), options)) {
        RequireStored(kept);
        if (kept != value)
          recipe = {.ops = 1, .instructions = 1, .loads = {kept}};
      }
    }
    if (lifetimes && !implicit.Contains(value) &&
        lifetimes->IsLighterThanItsLoads(value, recipe.loads)) {
      RequireStored(value);
      if (IsMovement(&op)) copies_.insert(&op);
    }
    recipes[value] = std::move(recipe);
  }
}

void Roots::RequireStored(mlir::Value value) {
  mlir::Operation* op = value.getDefiningOp();
  if (op == nullptr || RoleOf(op) != Role::kInlined) return;
  if (KeepsMemory(op)) {
    roles_[op] = Role::kView;
    RequireStored(op->getOperand(0));
  } else {
    roles_[op] = llvm::isa<ConcatenateOp>(op) ? Role::kSolitary : Role::kLoop;
  }
}

void Roots::MarkRequired(mlir::Operation* op, bool optimize) {
  if (llvm::isa<DotOp, BiasedDotOp, ConvolutionOp, FusedAttentionOp,
                AllReduceOp, AllGatherOp, mlir::func::ReturnOp>(op)) {
    roles_[op] = Role::kExternal;
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      RequireStored(StoredFormOf(operand));
    }
  } else if (ShouldUpdateInPlace(op)) {
    roles_[op] = Role::kSolitary;
    RequireStored(op->getOperand(0));
  } else if (llvm::isa<CheckOp, ScanOp>(op) ||
             (llvm::isa<ConcatenateOp>(op) &&
              (!optimize || op->getNumOperands() > kMostInlinedPieces))) {
    roles_[op] = Role::kSolitary;
  } else if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) {
    if (!op->hasAttr(kInOrderAttr) &&
        (!optimize || ReducedCount(reduce) > kLongestInlinedReduction)) {
      roles_[op] = Role::kReduction;
    }
  }
}

bool Roots::IsLoaded(mlir::OpOperand& operand) const {
  mlir::Operation* op = operand.get().getDefiningOp();
  if (op == nullptr || IsUpdatedInPlace(operand)) return true;
  return RoleOf(op) != Role::kInlined &&
         (!IsMovement(op) || copies_.contains(op));
}

bool Roots::IsUpdatedInPlace(mlir::OpOperand& operand) const {
  return operand.getOperandNumber() == 0 &&
         RoleOf(operand.getOwner()) == Role::kSolitary &&
         ShouldUpdateInPlace(operand.getOwner());
}

mlir::Value Roots::BaseOf(mlir::Value value) const {
  while (RoleOf(value.getDefiningOp()) == Role::kView) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return value;
}

}  // namespace tarry
