// Translates a function op by op for pad.h. Its methods are defined by topic,
// in pad.cc, pad_movement.cc and pad_reductions.cc.

#ifndef TARRY_PASSES_BOUNDS_PADDER_H_
#define TARRY_PASSES_BOUNDS_PADDER_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "passes/bounds/padded_builder.h"
#include "passes/bounds/symbols.h"

namespace tarry {

class Padder {
 public:
  explicit Padder(mlir::func::FuncOp function)
      : function_(function),
        symbols_(function),
        b_(symbols_, *block_, function.getContext()) {}

  absl::Status Run(bool appends);

 private:
  using Value = mlir::Value;
  using Ints = llvm::ArrayRef<int64_t>;

  // --- pad.cc. These take values of the old function, and give new ones. ---

  Value Padded(Value old) const { return padded_.at(old); }
  // With zeros in all its padding.
  Value Zeroed(Value old);
  Value Masked(Value old, Ints dims, mlir::TypedAttr fill) {
    return b_.Masked(Padded(old), SizesOf(old), dims, fill);
  }
  Value Compact(Value old, Ints dims) {
    return b_.Compact(Padded(old), SizesOf(old), dims);
  }
  Value CompactZeroed(Value old, Ints dims);
  // The same op with `operands` first, and else the padded ones.
  Value Copy(mlir::Operation* op, llvm::ArrayRef<Value> operands = {});

  Numbers SizesOf(Value old) const { return symbols_.SizesOf(old); }
  Shape PaddedShapeOf(Value old) const {
    return symbols_.PaddedShape(SizesOf(old));
  }
  static Shape DimsOf(Value value) {
    return FirstDims(TypeOf(value).getRank());
  }
  bool IsZeroed(Value old) const;
  // The operand of a view that moves no zeros into or out of the padding.
  Value SourceOfZeros(Value old) const;
  void Define(Value old, Value padded);
  void AddResults(bool appends);

  // Each gives the padded result, or null if there is none.
  Value Pad(mlir::Operation* op);
  Value Pad(ConstantOp op);
  Value Pad(IotaOp op);
  Value Pad(CheckOp op);

  // --- pad_movement.cc ---

  Value Pad(ReshapeOp op);
  Value Pad(SliceOp op);
  Value Pad(UpdateSliceOp op);
  Value Pad(ConcatenateOp op);
  Value Pad(GatherOp op);
  Value Pad(ScatterOp op);
  bool KeepsFactors(ReshapeOp op) const;
  // `box` is that of `op`. Offsets that vary become shifts.
  Box PaddedBox(mlir::Operation* op, Box box);
  Value StartOf(const Span& span, Ints shape);
  // Writes `part`, of `sizes`, into `box` of `whole`, which it fills except
  // along `dims`. Those are compact in both.
  Value Insert(Value whole, Value part, const Numbers& sizes, Box box,
               Ints dims);
  // The `indices` into the dimensions of `input` that `dims` marks with -1.
  llvm::SmallVector<Value> ClampedIndices(Value input, mlir::ValueRange indices,
                                          Ints dims);

  // --- pad_reductions.cc ---

  Value Pad(ReduceOp op);
  Value Pad(ScanOp op);
  Value Pad(DotOp op);
  Value Pad(ConvolutionOp op);
  Value Pad(AttentionOp op);
  Value Pad(CallOp op);
  // A bias that is minus infinity in the padding along `dim`. It broadcasts
  // where `old` does.
  Value HideKeys(Value old, int64_t dim);
  // The bias of `op`, which also hides the padded keys.
  Value BiasFor(AttentionOp op);

  mlir::func::FuncOp function_;
  const Symbols symbols_;
  std::unique_ptr<mlir::Block> block_ = std::make_unique<mlir::Block>();
  PaddedBuilder b_;
  llvm::DenseMap<Value, Value> padded_;
  llvm::DenseSet<Value> zeroed_;   // Old values.
  llvm::DenseSet<Value> defined_;  // New values that stand for an old one.
};

}  // namespace tarry

#endif  // TARRY_PASSES_BOUNDS_PADDER_H_
