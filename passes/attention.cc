#include "passes/attention.h"

#include <algorithm>
#include <limits>

#include "ir/attention.h"
#include "ir/dialect.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/graph_builder.h"
#include "passes/simplify.h"

namespace tarry {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Kernels fetch 16 bytes at a time, and multiply 32 along the depth.
constexpr int64_t kFetchBytes = 16;
constexpr int64_t kStepBytes = 32;
// Beyond this, the sums would not fit in registers.
constexpr int64_t kMostDepth = 128;
// Kernels count positions in 32 bits.
constexpr int64_t kMostLength = 1 << 30;

bool FitsKernel(AttentionOp op) {
  const Value query = op.getOperand(kAttentionQuery);
  const int64_t depth = ShapeOf(query)[3];
  return depth <= kMostDepth &&
         depth * BytesOf(ElementOf(query)) % kStepBytes == 0 &&
         std::max(ShapeOf(query)[1],
                  ShapeOf(op.getOperand(kAttentionKey))[1]) <= kMostLength;
}

// Works on [batch * heads, queries, keys], in f32.
class Formula {
 public:
  Formula(AttentionOp op, GraphBuilder& b)
      : op_(op), b_(b), f32_(ElementOf(op.getOperand(kAttentionScale))) {}

  Value Expand() {
    const Value scores = Scores();
    if (!IsGradient(op_.getKind())) return Forward(scores);
    const Value weights = RecomputedWeights(scores);
    if (op_.getKind() == AttentionKind::kValue) {
      return Mix(b_.TransposeMatrices(weights), kAttentionGradient);
    }
    const Value excess =
        b_.Map(kSub, {Products(kAttentionGradient, kAttentionValue),
                      AlongRows(op_.getOperand(kAttentionDelta), scores)});
    const Value slopes = Scaled(b_.Map(kMul, {weights, excess}));
    return op_.getKind() == AttentionKind::kQuery
               ? Mix(slopes, kAttentionKey)
               : Mix(b_.TransposeMatrices(slopes), kAttentionQuery);
  }

 private:
  Value Matrices(AttentionOperand operand) {
    const Value x = b_.Transpose(op_.getOperand(operand), {0, 2, 1, 3});
    const llvm::ArrayRef<int64_t> shape = ShapeOf(x);
    return b_.Reshape(b_.Convert(x, f32_),
                      {shape[0] * shape[1], shape[2], shape[3]});
  }

  Value Products(AttentionOperand rows, AttentionOperand columns) {
    const Value lhs = Matrices(rows);
    return b_.Dot(lhs, b_.TransposeMatrices(Matrices(columns)),
                  op_.getAllowTf32());
  }

  Value Mix(Value weights, AttentionOperand operand) {
    const llvm::ArrayRef<int64_t> shape = ShapeOf(op_);
    const Value mixed =
        b_.Reshape(b_.Dot(weights, Matrices(operand), op_.getAllowTf32()),
                   {shape[0], shape[2], shape[1], shape[3]});
    return b_.Convert(b_.Transpose(mixed, {0, 2, 1, 3}), ElementOf(op_));
  }

  Value Scaled(Value x) {
    return b_.Map(
        kMul, {x, b_.Reindex(op_.getOperand(kAttentionScale), {}, ShapeOf(x))});
  }

  Value AlongRows(Value rows, Value like) {
    return b_.Reindex(b_.Reshape(rows, ShapeOf(like).drop_back()), {0, 1},
                      ShapeOf(like));
  }

  Value Scores() {
    Value scores = Scaled(Products(kAttentionQuery, kAttentionKey));
    const llvm::ArrayRef<int64_t> shape = ShapeOf(scores);
    if (HasBias(op_)) {
      const Value bias = b_.Convert(op_.getInputs().back(), f32_);
      scores = b_.Map(kAdd, {scores, b_.Reshape(bias, shape)});
    }
    if (!op_.getCausal()) return scores;
    const Value seen =
        b_.Map(kLe, {b_.Positions(shape, 2), b_.Positions(shape, 1)});
    return b_.Map(kSelect, {seen, scores, b_.Filled(scores, -kInfinity)});
  }

  Value Forward(Value scores) {
    const Value most = b_.Reduce(Combiner::kMax, scores, 2);
    const Value is_blind = b_.Map(kEq, {most, b_.Filled(most, -kInfinity)});
    const auto unless_blind = [&](Value x, double otherwise) {
      return b_.Map(kSelect, {is_blind, b_.Filled(x, otherwise), x});
    };
    const Value weights = Weights(scores, unless_blind(most, 0));
    const Value sum = b_.Reduce(Combiner::kAdd, weights, 2);
    if (op_.getKind() == AttentionKind::kLogsumexp) {
      return Logsumexp(unless_blind(most, kInfinity),
                       b_.Map(kLog, {unless_blind(sum, 1)}));
    }
    return Mix(b_.Map(kDiv, {weights, AlongRows(unless_blind(sum, 1), scores)}),
               kAttentionValue);
  }

  Value Logsumexp(Value largest, Value logarithm) {
    Shape shape(ShapeOf(op_));
    if (!HasBias(op_)) {
      return b_.Reshape(b_.Map(kAdd, {largest, logarithm}), shape);
    }
    shape.back() = 1;
    return b_.Concatenate(
        {b_.Reshape(largest, shape), b_.Reshape(logarithm, shape)}, 3);
  }

  Value RecomputedWeights(Value scores) {
    const Value logsumexp = op_.getOperand(kAttentionLogsumexp);
    if (!HasBias(op_)) return Weights(scores, logsumexp);
    const auto term = [&](int64_t number) {
      Region region = Region::Whole(ShapeOf(logsumexp));
      region.spans.back() = {.size = 1, .offset = number};
      return b_.Slice(logsumexp, region);
    };
    const Value relative = MinusRows(scores, term(0));
    return Weights(relative, term(1));
  }

  Value MinusRows(Value scores, Value offsets) {
    return b_.Map(kSub, {scores, AlongRows(offsets, scores)});
  }

  Value Weights(Value scores, Value offsets) {
    return b_.Map(kExp, {MinusRows(scores, offsets)});
  }

  AttentionOp op_;
  GraphBuilder& b_;
  const mlir::Type f32_;
};

Value Widened(AttentionOp op, GraphBuilder& b) {
  const mlir::Type f32 = ElementOf(op.getOperand(kAttentionScale));
  const auto inputs = llvm::map_to_vector(
      op.getInputs(), [&](Value input) { return b.Convert(input, f32); });
  return b.Convert(
      b.Create<AttentionOp>(ShapeOf(op), f32, inputs, op->getAttrs()),
      ElementOf(op));
}

// The kind whose kernel also gives `kind`.
AttentionKind KernelOf(AttentionKind kind, bool gpu) {
  if (!IsGradient(kind)) return AttentionKind::kOutput;
  if (!gpu) return AttentionKind::kQuery;
  return kind == AttentionKind::kValue ? AttentionKind::kKey : kind;
}

StridedView ViewOf(mlir::OpOperand& operand, bool gpu) {
  const Value value = operand.get();
  const bool is_tiled =
      operand.getOperandNumber() < kAttentionScale ||
      (operand.getOperandNumber() == kAttentionGradient &&
       IsGradient(llvm::cast<AttentionOp>(operand.getOwner()).getKind()));
  const auto is_aligned = [&](int64_t elements) {
    return elements * BytesOf(ElementOf(value)) % kFetchBytes == 0;
  };
  return SlicedView(value, [&](StridedView& view) {
    for (auto [stride, size] : llvm::zip(view.strides, ShapeOf(value))) {
      if (size == 1) stride = 0;
    }
    if (!is_tiled) return true;
    if (view.strides.back() != 1) return false;
    return gpu ? is_aligned(view.offset) &&
                     llvm::all_of(llvm::drop_end(view.strides), is_aligned)
               : ShapeOf(value)[1] == 1 || view.strides[1] >= ShapeOf(value)[3];
  });
}

FusedAttentionOp CreateKernel(AttentionOp op, bool gpu) {
  llvm::SmallVector<Value> bases;
  llvm::SmallVector<int64_t> views;
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    StridedView view = ViewOf(operand, gpu);
    view.strides.resize(4);
    bases.push_back(view.base);
    views.push_back(view.offset);
    llvm::append_range(views, view.strides);
  }
  mlir::OpBuilder builder(op);
  const mlir::RankedTensorType query = TypeOf(op.getOperand(kAttentionQuery));
  const mlir::RankedTensorType key = TypeOf(op.getOperand(kAttentionKey));
  const llvm::ArrayRef<int64_t> sizes = query.getShape();
  const AttentionKind kind = KernelOf(op.getKind(), gpu);
  llvm::SmallVector<mlir::Type> types = {query};
  if (kind == AttentionKind::kKey) types = {key, key};
  if (kind == AttentionKind::kQuery && !gpu) types = {query, key, key};
  if (kind == AttentionKind::kOutput) {
    types.push_back(
        query.clone(LogsumexpShape(sizes, HasBias(op)), builder.getF32Type()));
  }
  return builder.create<FusedAttentionOp>(op.getLoc(), types, kind, bases,
                                          views, sizes[1], key.getDimSize(1),
                                          op.getCausal(), op.getAllowTf32());
}

bool ShareKernel(AttentionOp a, AttentionOp b, bool gpu) {
  return KernelOf(a.getKind(), gpu) == KernelOf(b.getKind(), gpu) &&
         a.getCausal() == b.getCausal() &&
         a.getAllowTf32() == b.getAllowTf32() &&
         llvm::equal(a.getInputs(), b.getInputs());
}

}  // namespace

void ExpandAttention(mlir::func::FuncOp function, bool gpu, bool has_kernels) {
  const auto lacks_kernel = [&](AttentionOp op) {
    return gpu ? !(has_kernels && FitsKernel(op))
               : !ElementOf(op.getOperand(kAttentionQuery)).isF32();
  };
  if (llvm::none_of(function.getOps<AttentionOp>(), lacks_kernel)) return;
  Simplify(function, [&](mlir::Operation* op, GraphBuilder& b) -> Value {
    auto attention = llvm::dyn_cast<AttentionOp>(op);
    if (!attention || !lacks_kernel(attention)) return nullptr;
    return gpu ? Formula(attention, b).Expand() : Widened(attention, b);
  });
}

void FuseAttention(mlir::func::FuncOp function, bool gpu) {
  const auto ops = llvm::to_vector(function.getOps<AttentionOp>());
  if (ops.empty()) return;
  // All that share a kernel are replaced before any that reads one of them.
  for (AttentionOp op : ops) {
    if (op->use_empty()) continue;
    FusedAttentionOp kernel = CreateKernel(op, gpu);
    for (AttentionOp sibling : ops) {
      if (!ShareKernel(op, sibling, gpu)) continue;
      sibling.replaceAllUsesWith(
          kernel.getResult(static_cast<int>(sibling.getKind()) -
                           static_cast<int>(kernel.getKind())));
    }
  }
  for (mlir::Operation& op :
       llvm::make_early_inc_range(llvm::reverse(function.front()))) {
    if (llvm::isa<AttentionOp, SliceOp, ReindexOp, ReshapeOp>(op) &&
        op.use_empty()) {
      op.erase();
    }
  }
}

}  // namespace tarry
