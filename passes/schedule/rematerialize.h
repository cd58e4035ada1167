// Rematerialisation: frees values between their uses, and computes them again,
// until a scheduled function fits in its budget of memory.
//
//   before   h = call "matmul" x, w
//            a = fusion h                   gelu
//            y = call "matmul" a, v
//            ...                            h and a are live throughout
//            dv = call "matmul" a, dy
//            dh = fusion h, da
//   after    h = call "matmul" x, w
//            a = fusion h
//            y = call "matmul" a, v
//            ...                            only x is
//            h2 = call "matmul" x, w
//            a2 = fusion h2
//            dv = call "matmul" a2, dy
//            dh = fusion h2, da

#ifndef TARRY_PASSES_SCHEDULE_REMATERIALIZE_H_
#define TARRY_PASSES_SCHEDULE_REMATERIALIZE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/analysis/options.h"
#include "passes/schedule/schedule.h"

namespace tarry {

// A unit attribute on each op that repeats the work of another.
inline constexpr llvm::StringLiteral kRecomputedAttr = "tarry.recomputed";

// What rematerialisation has added to a function.
struct Recomputation {
  double seconds = 0;
  int64_t flops = 0;  // In library routines.
};

// Plans the memory of the function as it then is, and gives its peak.
using PlanPeak = llvm::function_ref<absl::StatusOr<int64_t>()>;

// Rewrites `function`, which has been through `Schedule`, so that `plan_peak`
// gives at most `options.memory_budget`, or else as little as it can. No op
// that `plan_peak` has seen is destroyed before the last call to it, except
// views.
//
// The results keep their bits. Checks, collectives and the ops that give
// results run once and in their order, and no argument is read after it is
// overwritten. `may_share` is asked about any op, and only before the first
// change.
absl::StatusOr<Recomputation> Rematerialize(mlir::func::FuncOp function,
                                            const PassOptions& options,
                                            MayShare may_share,
                                            PlanPeak plan_peak);

}  // namespace tarry

#endif  // TARRY_PASSES_SCHEDULE_REMATERIALIZE_H_
