// Turns the remaining dots, convolutions and attention into calls of library
// routines, which read their operands through strides. Only fusion may follow.
//
//   before   t = reindex w {dims = [1, 0]}
//            p = dot x, t
//            r = map add p, (reindex bias)
//   after    r = call "matmul" x, w, bias {views = ...}

#ifndef TARRY_PASSES_CONTRACTIONS_ROUTINES_H_
#define TARRY_PASSES_CONTRACTIONS_ROUTINES_H_

#include <initializer_list>
#include <string_view>
#include <utility>

#include "ir/strided.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"

namespace tarry {

// Turns a dot whose only user adds a bias vector into one call, as above. So
// too for a matrix, if that saves a kernel. Either sum is rounded only once.
void AbsorbBiases(mlir::func::FuncOp function, const PassOptions& options);

// Turns all remaining dots, convolutions and attention into calls.
void SelectRoutines(mlir::func::FuncOp function, const PassOptions& options);

// Marks the calls whose bits no other device must reproduce: all on a single
// device, else those that depend on a split argument. It runs before fusion,
// which would mix such values with others. With x split and w replicated:
//
//   before   call "matmul" x, w             call "matmul" w, w
//   after    call "matmul" x, w {tunable}   call "matmul" w, w
void MarkTunable(mlir::func::FuncOp function, const PassOptions& options);

// Creates a call before `op`, with dense results.
CallOp CallInPlaceOf(
    mlir::Operation* op, std::string_view routine,
    llvm::ArrayRef<StridedView> operands, mlir::TypeRange results,
    std::initializer_list<std::pair<llvm::StringRef, llvm::ArrayRef<int64_t>>>
        parameters);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_ROUTINES_H_
