// Describes a scheduled function as a `Dataflow`, and rebuilds the function
// from any sequence of those recipes.

#ifndef TARRY_PASSES_SCHEDULE_RECIPES_H_
#define TARRY_PASSES_SCHEDULE_RECIPES_H_

#include <cstdint>
#include <vector>

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"
#include "passes/schedule/dataflow.h"
#include "passes/schedule/schedule.h"

namespace tarry::remat {

class Recipes {
 public:
  Recipes(mlir::func::FuncOp function, const DeviceModel& device,
          MayShare may_share);

  const Dataflow& dataflow() const { return dataflow_; }

  // Makes `sequence` the body of the function. It may be called again, and no
  // op but a view is destroyed before this object is.
  void Apply(llvm::ArrayRef<RecipeId> sequence);

  // What `sequence` runs in library routines.
  int64_t FlopsOf(llvm::ArrayRef<RecipeId> sequence) const;

 private:
  // A stored value of the original function, seen as `type`.
  struct Operand {
    mlir::Value storage;
    mlir::Type type;
  };

  // How a recipe becomes an op.
  struct Source {
    mlir::Operation* op;
    llvm::SmallVector<Operand, 4> operands;
    // The original values that it defines. Null for one that nothing may read.
    llvm::SmallVector<mlir::Value, 2> results;
    // For a slice: its ops in the body of `op`, and the values that they read.
    llvm::SmallVector<mlir::Operation*, 0> slice;
    llvm::SmallVector<mlir::Value, 0> slice_inputs;
    llvm::SmallVector<mlir::Operation*, 1> instances;  // Those made so far.
  };

  void FindValues();
  void AddOp(mlir::Operation* op, MayShare may_share);
  void AddWaysToRepeat(RecipeId id);
  void AddSlice(const Source& whole, unsigned result);
  // Fills in what follows from `source`, and adds both.
  RecipeId Add(Recipe recipe, Source source);
  mlir::Value FirstCopyOf(mlir::Value value) const;
  mlir::Operation* Instantiate(const Source& source,
                               mlir::ValueRange operands) const;

  mlir::func::FuncOp function_;
  const DeviceModel& device_;
  Dataflow dataflow_;
  std::vector<Source> sources_;  // By recipe.
  llvm::DenseMap<mlir::Value, ValueId> temporaries_;
  // For a result of an all-gather: the first result that has the same elements.
  llvm::DenseMap<mlir::Value, mlir::Value> first_copies_;
  llvm::DenseMap<mlir::Value, int> overwritten_at_;  // By argument.
  llvm::SmallVector<Operand> returned_;
  mlir::Block unused_;  // The ops that the current sequence leaves out.
};

}  // namespace tarry::remat

#endif  // TARRY_PASSES_SCHEDULE_RECIPES_H_
