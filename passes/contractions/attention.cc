#include "passes/contractions/attention.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "ir/attention.h"
#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/simplify/simplify.h"
#include "support/math.h"

namespace tarry {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

mlir::Type RoutineElement(AttentionOp op, const AttentionModel& model) {
  const Value query = op.getOperand(kAttentionQuery);
  return llvm::is_contained(model.dtypes, DTypeOf(query))
             ? ElementOf(query)
             : Widened(ElementOf(query));
}

int64_t RoutineDepth(AttentionOp op, const AttentionModel& model) {
  return RoundUp(
      ShapeOf(op.getOperand(kAttentionQuery))[3],
      CeilDiv(model.depth_step_bytes, BytesOf(RoutineElement(op, model))));
}

bool FitsRoutine(AttentionOp op, const AttentionModel& model) {
  return !model.dtypes.empty() && RoutineDepth(op, model) <= model.most_depth &&
         std::max(ShapeOf(op.getOperand(kAttentionQuery))[1],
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
      return WeightedSum(b_.TransposeMatrices(Dropped(weights)),
                         kAttentionGradient);
    }
    const Value excess =
        b_.Map(kSub, {Dropped(Products(kAttentionGradient, kAttentionValue)),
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
      const Value bias =
          b_.Convert(op_.getOperand(BiasPosition(op_.getKind())), f32_);
      scores = b_.Map(kAdd, {scores, b_.Reshape(bias, shape)});
    }
    if (!op_.getCausal()) return scores;
    const Value seen =
        b_.Map(kLe, {b_.Positions(shape, 2), b_.Positions(shape, 1)});
    return b_.Map(kSelect, {seen, scores, b_.Filled(scores, -kInfinity)});
  }

  // Applies the dropout that support/routines.h defines.
  Value Dropped(Value x) {
    if (!HasDropout(op_)) return x;
    const llvm::ArrayRef<int64_t> shape = ShapeOf(x);
    const Value query = b_.Positions(shape, 1), key = b_.Positions(shape, 2);
    const auto with = [&](ScalarFunction function, Value value, double number) {
      return b_.Map(function, {value, b_.Filled(value, number)});
    };
    // The bits of `position` under `mask`, moved by `shift` places to the left.
    const auto bits = [&](Value position, int mask, int shift) {
      return with(shift < 0 ? kShr : kShl, with(kAnd, position, mask),
                  std::abs(shift));
    };
    const auto both = [&](Value a, Value b) { return b_.Map(kOr, {a, b}); };
    const Value stream = both(bits(query, ~15, -1), bits(query, 7, 0));
    const Value column =
        both(both(bits(key, ~15, 1), bits(key, 7, 2)), bits(key, 8, -3));
    const Value index = both(column, bits(query, 8, -2));
    const Value seeds =
        b_.Reindex(b_.Reshape(op_.getInputs().drop_back().back(), shape[0]),
                   {int64_t{0}}, shape);
    const Value draws =
        b_.Convert(b_.Map(kPhilox16, {seeds, stream, index}), f32_);
    const Value rate = b_.Reindex(op_.getInputs().back(), {}, shape);
    const Value kept = b_.Map(kLe, {with(kMul, rate, kDropoutDraws), draws});
    const Value share = b_.Map(kSub, {b_.Filled(x, 1), rate});
    return b_.Map(kDiv, {b_.Map(kMul, {x, b_.Convert(kept, f32_)}), share});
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
        Dropped(
            b_.Map(kDiv, {weights, AlongRows(unless_masked(sum, 1), scores)})),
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

// The same op in a type and at a depth that the routines accept. The zeros that
// pad a head change no product.
Value Adapted(AttentionOp op, const AttentionModel& model, GraphBuilder& b) {
  const mlir::Type element = RoutineElement(op, model);
  const int64_t depth = RoutineDepth(op, model);
  const auto padded = [&](Value x) {
    Shape shape(ShapeOf(x));
    shape.back() = depth;
    return shape;
  };
  llvm::SmallVector<Value> inputs(op.getInputs());
  for (auto [position, input] : llvm::enumerate(inputs)) {
    if (IsHalf(ElementOf(input))) input = b.Convert(input, element);
    if (!IsSequence(op.getKind(), position)) continue;
    const Value zeros = b.Constant(NumberAttr(element, 0), padded(input));
    input = b.UpdateSlice(zeros, input, Box::Whole(ShapeOf(input)));
  }
  if (op.getKind() == AttentionKind::kLogsumexp) {
    return b.Copy(op, inputs, ShapeOf(op));
  }
  const Value result =
      b.Create<AttentionOp>(padded(op), element, inputs, op->getAttrs());
  return b.Convert(b.Slice(result, Box::Whole(ShapeOf(op))), ElementOf(op));
}

}  // namespace

void ExpandAttention(mlir::func::FuncOp function, const PassOptions& options) {
  const AttentionModel& model = options.device.attention;
  const auto lacks_routine = [&](AttentionOp op) {
    const Value query = op.getOperand(kAttentionQuery);
    return !FitsRoutine(op, model) ||
           RoutineElement(op, model) != ElementOf(query) ||
           RoutineDepth(op, model) != ShapeOf(query)[3];
  };
  if (llvm::none_of(function.getOps<AttentionOp>(), lacks_routine)) return;
  Simplify(function, [&](mlir::Operation* op, GraphBuilder& b) -> Value {
    auto attention = llvm::dyn_cast<AttentionOp>(op);
    if (!attention || !lacks_routine(attention)) return nullptr;
    return FitsRoutine(attention, model)
               ? Adapted(attention, model, b)
               : AttentionFormula(attention, b).Expand();
  });
}

}  // namespace tarry
