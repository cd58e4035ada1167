#include "passes/contractions/attention.h"

#include <algorithm>
#include <limits>

#include "ir/attention.h"
#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/contractions/routines.h"
#include "passes/simplify/simplify.h"

namespace tarry {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool FitsRoutine(AttentionOp op, const AttentionModel& model) {
  const Value query = op.getOperand(kAttentionQuery);
  const int64_t depth = ShapeOf(query)[3];
  return !model.dtypes.empty() && depth <= model.most_depth &&
         depth * BytesOf(ElementOf(query)) % model.depth_step_bytes == 0 &&
         std::max(ShapeOf(query)[1],
                  ShapeOf(op.getOperand(kAttentionKey))[1]) <=
             model.most_length;
}

// Works on [batch * heads, queries, keys], in f32.
class AttentionFormula {
 public:
  AttentionFormula(AttentionOp op, GraphBuilder& b)
      : op_(op), b_(b), f32_(ElementOf(op.getOperand(kAttentionScale))) {}

  Value Expand() {
    const Value scores = Scores();
    if (!IsGradient(op_.getKind())) return Forward(scores);
    const Value weights = RecomputedWeights(scores);
    if (op_.getKind() == AttentionKind::kValue) {
      return WeightedSum(b_.TransposeMatrices(weights), kAttentionGradient);
    }
    const Value excess =
        b_.Map(kSub, {Products(kAttentionGradient, kAttentionValue),
                      AlongRows(op_.getOperand(kAttentionDelta), scores)});
    const Value score_gradients = Scaled(b_.Map(kMul, {weights, excess}));
    return op_.getKind() == AttentionKind::kQuery
               ? WeightedSum(score_gradients, kAttentionKey)
               : WeightedSum(b_.TransposeMatrices(score_gradients),
                             kAttentionQuery);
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

  Value WeightedSum(Value weights, AttentionOperand operand) {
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
    const Value is_fully_masked =
        b_.Map(kEq, {most, b_.Filled(most, -kInfinity)});
    const auto unless_masked = [&](Value x, double otherwise) {
      return b_.Map(kSelect, {is_fully_masked, b_.Filled(x, otherwise), x});
    };
    const Value weights = Weights(scores, unless_masked(most, 0));
    const Value sum = b_.Reduce(Combiner::kAdd, weights, 2);
    if (op_.getKind() == AttentionKind::kLogsumexp) {
      return Logsumexp(unless_masked(most, kInfinity),
                       b_.Map(kLog, {unless_masked(sum, 1)}));
    }
    return WeightedSum(
        b_.Map(kDiv, {weights, AlongRows(unless_masked(sum, 1), scores)}),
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
      Box box = Box::Whole(ShapeOf(logsumexp));
      box.spans.back() = {.size = 1, .offset = number};
      return b_.Slice(logsumexp, box);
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

Value InF32(AttentionOp op, GraphBuilder& b) {
  const mlir::Type f32 = ElementOf(op.getOperand(kAttentionScale));
  const auto inputs = llvm::map_to_vector(
      op.getInputs(), [&](Value input) { return b.Convert(input, f32); });
  return b.Convert(
      b.Create<AttentionOp>(ShapeOf(op), f32, inputs, op->getAttrs()),
      ElementOf(op));
}

// The kind of the first result of the routine that gives `kind`.
AttentionKind FirstKindOf(AttentionKind kind, const AttentionModel& model) {
  if (!IsGradient(kind)) return AttentionKind::kOutput;
  if (!model.splits_gradients) return AttentionKind::kQuery;
  return kind == AttentionKind::kValue ? AttentionKind::kKey : kind;
}

StridedView ViewOf(mlir::OpOperand& operand, const AttentionModel& model) {
  const Value value = operand.get();
  const bool is_tiled =
      operand.getOperandNumber() < kAttentionScale ||
      (operand.getOperandNumber() == kAttentionGradient &&
       IsGradient(llvm::cast<AttentionOp>(operand.getOwner()).getKind()));
  const auto is_aligned = [&](int64_t elements) {
    return elements * BytesOf(ElementOf(value)) % model.alignment_bytes == 0;
  };
  return SlicedView(value, [&](StridedView& view) {
    for (auto [stride, size] : llvm::zip(view.strides, ShapeOf(value))) {
      if (size == 1) stride = 0;
    }
    if (!is_tiled) return true;
    if (view.strides.back() != 1) return false;
    return is_aligned(view.offset) &&
           llvm::all_of(llvm::drop_end(view.strides), is_aligned) &&
           (model.rows_may_overlap || view.sizes[1] == 1 ||
            view.strides[1] >= view.sizes[3]);
  });
}

CallOp CreateCall(AttentionOp op, const AttentionModel& model) {
  const mlir::RankedTensorType query = TypeOf(op.getOperand(kAttentionQuery));
  const mlir::RankedTensorType key = TypeOf(op.getOperand(kAttentionKey));
  const mlir::Type logsumexp =
      query.clone(LogsumexpShape(query.getShape(), HasBias(op)),
                  mlir::Float32Type::get(op.getContext()));
  struct Choice {
    std::string_view routine;
    llvm::SmallVector<mlir::Type> results;
    int64_t products;
  } choice = {kAttention, {query, logsumexp}, 2};
  if (FirstKindOf(op.getKind(), model) == AttentionKind::kKey) {
    choice = {kAttentionKeyGradients, {key, key}, 4};
  } else if (IsGradient(op.getKind())) {
    choice = model.splits_gradients
                 ? Choice{kAttentionQueryGradient, {query}, 3}
                 : Choice{kAttentionGradients, {query, key, key}, 5};
  }
  const auto operands = llvm::map_to_vector(
      op->getOpOperands(),
      [&](mlir::OpOperand& operand) { return ViewOf(operand, model); });
  CallOp call = CallInPlaceOf(
      op, choice.routine, operands, choice.results,
      {{"causal", {op.getCausal()}}, {"allow_tf32", {op.getAllowTf32()}}});
  // Causal attention computes only a triangle of the scores.
  call.setWork((op.getCausal() ? 1 : 2) * choice.products *
               query.getNumElements() * key.getDimSize(1));
  return call;
}

bool ShareCall(AttentionOp a, AttentionOp b, const AttentionModel& model) {
  return FirstKindOf(a.getKind(), model) == FirstKindOf(b.getKind(), model) &&
         a.getCausal() == b.getCausal() &&
         a.getAllowTf32() == b.getAllowTf32() &&
         llvm::equal(a.getInputs(), b.getInputs());
}

}  // namespace

void ExpandAttention(mlir::func::FuncOp function, const PassOptions& options) {
  const AttentionModel& model = options.device.attention;
  const auto lacks_routine = [&](AttentionOp op) {
    return !FitsRoutine(op, model) ||
           !llvm::is_contained(model.dtypes,
                               DTypeOf(op.getOperand(kAttentionQuery)));
  };
  if (llvm::none_of(function.getOps<AttentionOp>(), lacks_routine)) return;
  Simplify(function, [&](mlir::Operation* op, GraphBuilder& b) -> Value {
    auto attention = llvm::dyn_cast<AttentionOp>(op);
    if (!attention || !lacks_routine(attention)) return nullptr;
    return FitsRoutine(attention, model)
               ? InF32(attention, b)
               : AttentionFormula(attention, b).Expand();
  });
}

void CallAttention(mlir::func::FuncOp function, const AttentionModel& model) {
  const auto ops = llvm::to_vector(function.getOps<AttentionOp>());
  // All ops that share a call are replaced before any of their users is.
  for (AttentionOp op : ops) {
    if (op->use_empty()) continue;
    CallOp call = CreateCall(op, model);
    const int first = static_cast<int>(FirstKindOf(op.getKind(), model));
    for (AttentionOp sibling : ops) {
      if (!ShareCall(op, sibling, model)) continue;
      sibling.replaceAllUsesWith(
          call.getResult(static_cast<int>(sibling.getKind()) - first));
    }
  }
}

}  // namespace tarry
