#include "passes/simplify/outer_splits.h"

#include <algorithm>
#include <cstdint>

#include "ir/dialect.h"
#include "ir/graph.h"
#include "ir/graph_builder.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "support/math.h"

namespace tarry {
namespace {

using ::mlir::Value;

// The order of a transpose that moves `dim` to the front.
Shape ToFront(int64_t dim, int64_t rank) {
  Shape order = FirstDims(rank);
  std::rotate(order.begin(), order.begin() + dim, order.begin() + dim + 1);
  return order;
}

// Gives a collective's result new sizes, and its users `restore` of it.
void Retype(Value result, llvm::ArrayRef<int64_t> sizes, GraphBuilder& b,
            llvm::function_ref<Value()> restore) {
  const auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  result.setType(TypeOf(result).clone(sizes));
  b.InsertBefore(result.getDefiningOp()->getNextNode());
  const Value restored = restore();
  for (mlir::OpOperand* use : uses) use->set(restored);
}

// The sizes play no part in this, so all devices keep the same collectives.
template <typename Collective>
void MoveSplitToFront(Collective op, GraphBuilder& b) {
  const int64_t dim = op.getDim();
  if (dim == 0) return;
  op.setDim(0);
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    const Value result = op->getResult(operand.getOperandNumber());
    const Shape order = ToFront(dim, TypeOf(result).getRank());
    b.InsertBefore(op);
    operand.set(b.Transpose(operand.get(), order));
    Retype(result, mlir::applyPermutation(ShapeOf(result), order), b, [&] {
      return b.Transpose(result, mlir::invertPermutationVector(order));
    });
  }
}

// Where all devices exchange equal pieces, stacks those along a new dimension.
void StackPieces(AllToAllOp op, const DeviceMesh& mesh, GraphBuilder& b) {
  const Value result = op.getResult();
  const int64_t count = mesh.size(), from = op.getDim(), to = op.getToDim();
  const Shape joined(ShapeOf(result));
  Shape piece(ShapeOf(op.getInput()));
  if (std::ssize(mesh.Group(0, AxesOf(op))) != count ||
      piece[to] % (count * op.getToUnit()) != 0 ||
      joined[from] % (count * op.getUnit()) != 0) {
    return;
  }
  piece[to] /= count;
  const auto stacked_at = [&](int64_t dim) {
    Shape sizes = piece;
    sizes.insert(sizes.begin() + dim, count);
    return sizes;
  };
  const int64_t rank = std::ssize(piece) + 1, elements = Product(piece);
  b.InsertBefore(op);
  const Value pieces =
      b.Transpose(b.Reshape(op.getInput(), stacked_at(to)), ToFront(to, rank));
  op->setOperand(0, b.Reshape(pieces, {count, 1, elements}));
  op.setDim(1);
  op.setUnit(1);
  op.setToDim(0);
  op.setToUnit(1);
  Retype(result, {1, count, elements}, b, [&] {
    const Value stack = b.Reshape(result, stacked_at(0));
    return b.Reshape(
        b.Transpose(stack, mlir::invertPermutationVector(ToFront(from, rank))),
        joined);
  });
}

}  // namespace

void MakeSplitsOutermost(mlir::func::FuncOp function,
                         const PassOptions& options) {
  GraphBuilder builder(function.getContext());
  for (AllGatherOp op : function.getOps<AllGatherOp>())
    MoveSplitToFront(op, builder);
  for (ReduceScatterOp op : function.getOps<ReduceScatterOp>())
    MoveSplitToFront(op, builder);
  for (AllToAllOp op : function.getOps<AllToAllOp>())
    StackPieces(op, options.mesh, builder);
}

}  // namespace tarry
