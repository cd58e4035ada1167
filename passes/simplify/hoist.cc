#include "passes/simplify/hoist.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "ir/dialect.h"
#include "ir/graph.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringMap.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/SymbolTable.h"
#include "passes/analysis/invariants.h"

namespace tarry {
namespace {

using ::mlir::BlockArgument;
using ::mlir::Operation;
using ::mlir::Value;
using ::mlir::func::FuncOp;

// How much larger than its sources a hoisted value may be. A library's operand
// would be stored in any case, and one that a library has packed may have been
// widened, padded and transformed.
constexpr int64_t kMostGrowth = 2;
constexpr int64_t kMostGrowthOfOperand = 5;
constexpr int64_t kMostGrowthOfPackedOperand = 12;
constexpr int64_t kFreeBytes = 16 << 10;
// These bound the time of the analysis, and the depth of its recursion.
constexpr size_t kMostSources = 256;
constexpr int kMostDepth = 256;

// How an invariant value, or a constant one, is computed.
struct Recipe {
  llvm::SmallSetVector<BlockArgument, 4> sources;  // Scalars are left out.
  int depth = 0;
  // Whether it does more than move and convert elements.
  bool computes = false;
  // Whether it takes a kernel or a call of its own.
  bool is_costly = false;
};

// How the ops that stay in the graph use an invariant value.
struct Demand {
  bool is_operand = false;  // Of a library call.
  bool is_broadcast = false;
};

class Selection {
 public:
  explicit Selection(FuncOp function) {
    for (BlockArgument argument : function.getArguments()) {
      const unsigned index = argument.getArgNumber();
      if (!function.getArgAttr(index, kInvariantAttr)) continue;
      Recipe& recipe = recipes_[argument];
      if (!function.getArgAttr(index, kScalarAttr))
        recipe.sources.insert(argument);
    }
    if (recipes_.empty()) return;
    for (Operation& op : function.front()) AddRecipe(&op);
    for (Operation& op : llvm::reverse(function.front().without_terminator())) {
      const bool is_invariant =
          op.getNumResults() > 0 && recipes_.contains(op.getResult(0));
      is_invariant ? VisitInvariant(&op) : VisitVarying(&op);
    }
    std::ranges::reverse(values_);
  }

  llvm::ArrayRef<Value> values() const { return values_; }

 private:
  void AddRecipe(Operation* op) {
    if (!IsHoistable(op)) return;
    Recipe recipe;
    for (Value operand : op->getOperands()) {
      const auto part = recipes_.find(operand);
      if (part == recipes_.end()) return;
      recipe.sources.set_union(part->second.sources);
      recipe.depth = std::max(recipe.depth, part->second.depth + 1);
      recipe.computes |= part->second.computes;
      recipe.is_costly |= part->second.is_costly;
    }
    if (recipe.sources.size() > kMostSources || recipe.depth > kMostDepth)
      return;
    if (!recipe.sources.empty()) {
      recipe.computes |= !llvm::isa<MovementLike>(op) &&
                         !MapOf(op->getResult(0), ScalarFunction::kConvert);
      recipe.is_costly |= llvm::isa<CallOp, ScanOp, ScatterOp, ReduceOp>(op);
    }
    for (Value result : op->getResults()) recipes_[result] = recipe;
  }

  void VisitVarying(Operation* op) {
    const auto is_invariant = [&](Value value) {
      return recipes_.contains(value);
    };
    for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
      if (!is_invariant(operand)) continue;
      // A model's input may well repeat. If so it meets a weight, and is still
      // the first operand, unless a pass has had it packed.
      if (number == 0 && !operand.getDefiningOp<CallOp>() &&
          llvm::all_of(op->getOperands(), is_invariant)) {
        continue;
      }
      Demand& demand = demands_[operand];
      demand.is_operand |= llvm::isa<CallLike>(op);
      demand.is_broadcast |= llvm::isa<GatherOp>(op) && number == 0 &&
                             CountOf(op->getResult(0)) > CountOf(operand);
    }
  }

  void VisitInvariant(Operation* op) {
    for (Value result : op->getResults()) {
      const auto found = demands_.find(result);
      if (found == demands_.end()) continue;
      Demand demand = found->second;
      if (Pays(result, demand)) {
        values_.push_back(result);
        continue;
      }
      if (!llvm::isa<MovementLike>(op)) demand = {};
      demand.is_operand &= KeepsOrder(op);
      for (Value operand : op->getOperands()) {
        Demand& earlier = demands_[operand];
        earlier.is_operand |= demand.is_operand;
        earlier.is_broadcast |= demand.is_broadcast || Broadcasts(op);
      }
    }
  }

  static bool Broadcasts(Operation* op) {
    return llvm::isa<ReindexOp, GatherOp>(op) &&
           CountOf(op->getResult(0)) > CountOf(op->getOperand(0));
  }

  bool Pays(Value value, Demand demand) const {
    Operation* const op = value.getDefiningOp();
    const Recipe& recipe = recipes_.at(value);
    int64_t source_bytes = 0;
    for (Value source : recipe.sources) source_bytes += BytesOf(source);
    const int64_t growth = !demand.is_operand      ? kMostGrowth
                           : llvm::isa<CallOp>(op) ? kMostGrowthOfPackedOperand
                                                   : kMostGrowthOfOperand;
    if (source_bytes == 0 || CountOf(value) == 0 ||
        (BytesOf(value) - kFreeBytes) / growth > source_bytes) {
      return false;
    }
    if (llvm::isa<MovementLike>(op))
      return demand.is_operand && !KeepsOrder(op) && !Broadcasts(op);
    if (demand.is_operand) return true;
    if (!recipe.is_costly)
      return demand.is_broadcast && recipe.computes && CountOf(value) > 1;
    return llvm::all_of(recipe.sources, [](Value source) {
      return ElementOf(source).isInteger();
    });
  }

  llvm::DenseMap<Value, Recipe> recipes_;
  llvm::DenseMap<Value, Demand> demands_;
  llvm::SmallVector<Value> values_;
};

// The ops that compute a value, and the arguments that they read. Their order
// depends on that computation alone, so every graph gives the same derivation.
struct Slice {
  void Add(Value value) {
    Operation* const op = value.getDefiningOp();
    if (op == nullptr) {
      arguments.insert(llvm::cast<BlockArgument>(value).getArgNumber());
    } else if (!ops.contains(op)) {
      for (Value operand : op->getOperands()) Add(operand);
      ops.insert(op);
    }
  }

  llvm::SetVector<Operation*> ops;
  llvm::SmallSetVector<int64_t, 8> arguments;
};

class Outliner {
 public:
  explicit Outliner(FuncOp function)
      : function_(function), symbols_(function->getParentOp()) {}

  Hoisted Outline(Value value) {
    Slice slice;
    slice.Add(value);
    llvm::SmallVector<int64_t> arguments = slice.arguments.takeVector();
    std::ranges::stable_partition(arguments, [&](int64_t index) {
      return !function_.getArgAttr(index, kScalarAttr);
    });

    mlir::OpBuilder b(function_.getContext());
    const auto types = llvm::map_to_vector(arguments, [&](int64_t index) {
      return function_.getArgument(index).getType();
    });
    FuncOp derivation =
        FuncOp::create(value.getLoc(), "derivation",
                       b.getFunctionType(types, value.getType()));
    b.setInsertionPointToEnd(derivation.addEntryBlock());
    mlir::IRMapping values;
    for (auto [own, index] : llvm::enumerate(arguments)) {
      values.map(function_.getArgument(index), derivation.getArgument(own));
      if (function_.getArgAttr(index, kScalarAttr))
        derivation.setArgAttr(own, kScalarAttr, b.getUnitAttr());
    }
    for (Operation* op : slice.ops) {
      // It runs too seldom to be tuned.
      if (auto call = llvm::dyn_cast<CallOp>(b.clone(*op, values)))
        call.setTunable(false);
    }
    b.create<mlir::func::ReturnOp>(value.getLoc(), values.lookup(value));
    return {Intern(derivation), std::move(arguments)};
  }

 private:
  FuncOp Intern(FuncOp derivation) {
    std::string text;
    llvm::raw_string_ostream out(text);
    derivation->print(out, mlir::OpPrintingFlags().printGenericOpForm());
    const auto [known, is_new] = derivations_.try_emplace(text, derivation);
    is_new ? static_cast<void>(symbols_.insert(derivation))
           : derivation.erase();
    return known->second;
  }

  FuncOp function_;
  mlir::SymbolTable symbols_;
  llvm::StringMap<FuncOp> derivations_;  // By their text.
};

}  // namespace

void HoistInvariants(FuncOp function) {
  const Selection selection(function);
  const llvm::ArrayRef<Value> values = selection.values();
  if (values.empty()) return;
  Outliner outliner(function);
  llvm::SmallVector<mlir::Type> types;
  llvm::SmallVector<mlir::DictionaryAttr> attributes;
  llvm::SmallVector<mlir::Location> locations;
  for (Value value : values) {
    types.push_back(value.getType());
    attributes.push_back(outliner.Outline(value).ToArgumentAttributes());
    locations.push_back(value.getLoc());
  }
  const unsigned first = function.getNumArguments();
  (void)function.insertArguments(
      llvm::SmallVector<unsigned>(values.size(), first), types, attributes,
      locations);
  for (auto [number, value] : llvm::enumerate(values))
    Value(value).replaceAllUsesWith(function.getArgument(first + number));
  RemoveDeadCode(function.front());
}

}  // namespace tarry
