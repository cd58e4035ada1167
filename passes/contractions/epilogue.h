// Moves the elementwise ops after a contraction into its routine, as far as
// support/epilogue.h allows.
//
//   before   p = call "matmul" x, w
//            s = map add (map add p, (reindex bias)), residual
//            r = map max s, 0
//   after    r = call "matmul" x, w, bias, residual {activation = clamp}

#ifndef TARRY_PASSES_CONTRACTIONS_EPILOGUE_H_
#define TARRY_PASSES_CONTRACTIONS_EPILOGUE_H_

#include "ir/dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "support/epilogue.h"

namespace tarry {

// Gives each matmul call in f32 the epilogue that follows it.
void FuseEpilogues(mlir::func::FuncOp function);

struct Epilogue {
  // `sums` is in f32, and its last dimension holds the columns. The parts that
  // it lacks are null. Only `result` is used outside of the epilogue.
  static Epilogue Match(mlir::Value sums);

  // `call` computes `sums` from two operands. Moves it to where `result` is
  // defined, gives it this epilogue, and replaces `result`. The view of the
  // call's result must cover `sums` without gaps. The old ops are left dead,
  // and their locations are fused with the call's.
  void FuseInto(CallOp call) const;

  mlir::Value bias;    // An element for each column, in any shape.
  mlir::Value addend;  // As many elements as `sums`, in the same order.
  Activation activation;
  // The 0-d values of the activation's arguments, unless all are constants.
  llvm::SmallVector<mlir::Value, 2> arguments;
  mlir::Value result;  // Like the addend. It is `sums` if nothing matched.
};

// The vector that each row of `addend` repeats, if its rows have `columns`.
mlir::Value RepeatedRow(mlir::Value addend, int64_t columns);

// The tensor behind the reshapes of `value`, if it is in memory in any case. A
// donor does not count, since a kernel can update it in place.
mlir::Value StoredTensorOf(mlir::Value value);

}  // namespace tarry

#endif  // TARRY_PASSES_CONTRACTIONS_EPILOGUE_H_
