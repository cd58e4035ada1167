// Turns attention into calls, and arranges their operands.

#include <algorithm>
#include <limits>
#include <string_view>

#include "ir/attention.h"
#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/attention_layout.h"
#include "passes/contractions/attention.h"
#include "passes/contractions/routines.h"
#include "passes/simplify/rules.h"
#include "support/math.h"

namespace tarry {
namespace {

using ::mlir::Value;
using enum ScalarFunction;
using Values = llvm::SmallVector<Value>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Attention is done in parts only for so few queries, and parts so long.
constexpr int64_t kMostQueriesInParts = 16, kLeastPartKeys = 256;

// The kind of the first result of the routine that gives `kind`.
AttentionKind FirstKindOf(AttentionKind kind, const AttentionModel& model) {
  if (!IsGradient(kind)) return AttentionKind::kOutput;
  if (!model.splits_gradients) return AttentionKind::kQuery;
  return kind == AttentionKind::kValue ? AttentionKind::kKey : kind;
}

bool ShareCall(AttentionOp a, AttentionOp b, const AttentionModel& model) {
  return FirstKindOf(a.getKind(), model) == FirstKindOf(b.getKind(), model) &&
         a.getCausal() == b.getCausal() &&
         a.getAllowTf32() == b.getAllowTf32() &&
         llvm::equal(a.getInputs(), b.getInputs());
}

StridedView ViewOf(Value value, bool is_tiled, const AttentionModel& model) {
  return SlicedView(value, [&](StridedView& view) {
    for (auto [stride, size] : llvm::zip(view.strides, ShapeOf(value))) {
      if (size == 1) stride = 0;
    }
    return !is_tiled || ReadsInPlace(model, DTypeOf(value), view.offset,
                                     view.sizes, view.strides);
  });
}

// If `x` repeats each of some heads along `dim`, those heads; else null.
Value SharedHeads(Value x, int64_t dim, GraphBuilder& b) {
  Shape shape(ShapeOf(x));
  if (MapOp conversion = MapOf(x, kConvert)) {
    const Value shared = SharedHeads(conversion.getOperand(0), dim, b);
    return shared ? b.Convert(shared, ElementOf(x)) : nullptr;
  }
  if (auto reindex = x.getDefiningOp<ReindexOp>()) {
    if (llvm::count(reindex.getDims(), dim) != 1) return nullptr;
    const int64_t source = PositionOf(dim, reindex.getDims());
    const Value shared = SharedHeads(reindex.getInput(), source, b);
    if (!shared) return nullptr;
    shape[dim] = ShapeOf(shared)[source];
    return b.Reindex(shared, reindex.getDims(), shape);
  }
  auto reshape = x.getDefiningOp<ReshapeOp>();
  if (!reshape) return nullptr;
  const Value input = reshape.getInput();
  for (const ReshapeGroup& group : GroupsOf(reshape)) {
    const int64_t inner = group.from.back();
    if (group.to != Shape{dim} || !RepeatedDims(input)[inner]) continue;
    llvm::SmallBitVector dropped(ShapeOf(input).size());
    dropped.set(inner);
    shape[dim] /= ShapeOf(input)[inner];
    return b.Reshape(DropDims(input, dropped, b), shape);
  }
  return nullptr;
}

// The `BiasSummary` of `bias`, which reads a broadcast element once.
Value Summarize(Value bias, GraphBuilder& b) {
  constexpr int64_t kTile = BiasSummary::kTile;
  const Shape strides =
      SlicedView(bias, [](StridedView&) { return true; }).strides;
  Box box = Box::Whole(ShapeOf(bias));
  for (auto [span, stride] : llvm::zip(box.spans, strides)) {
    if (stride == 0) span.size = 1;
  }
  const Value distinct = b.Slice(bias, box);
  const llvm::ArrayRef<int64_t> sizes = ShapeOf(distinct);
  const Shape tiled = {sizes[0],
                       sizes[1],
                       CeilDiv(sizes[2], kTile),
                       std::min(sizes[2], kTile),
                       CeilDiv(sizes[3], kTile),
                       std::min(sizes[3], kTile)};
  // A gather clamps, so the last tiles repeat the last row and column.
  const Value tiles = b.Gather(distinct,
                               {b.Iota(0, {0, 0, kTile, 1, 0, 0}, tiled),
                                b.Iota(0, {0, 0, 0, 0, kTile, 1}, tiled)},
                               {0, 1, -1, -1}, tiled);
  const mlir::Type u8 = ElementType(proto::U8, bias.getContext());
  const auto unless_all = [&](double element, int bit) {
    const Value differs = b.Map(kNe, {tiles, b.Filled(tiles, element)});
    const Value any = b.Convert(b.Reduce(Combiner::kMax, differs, {3, 5}), u8);
    return b.Map(kMul, {any, b.Filled(any, bit)});
  };
  const Value summary =
      b.Map(kOr, {unless_all(-kInfinity, BiasSummary::kVisible),
                  unless_all(0, BiasSummary::kNonzero)});
  Shape whole(ShapeOf(bias)), dims = FirstDims(4);
  for (const int64_t dim : {2, 3}) whole[dim] = CeilDiv(whole[dim], kTile);
  for (auto [dim, size] : llvm::zip(dims, ShapeOf(summary))) {
    if (size == 1) dim = -1;
  }
  return b.Reindex(summary, dims, whole);
}

// The output and the logsumexp, from those of each of `parts` of the keys.
Values JoinParts(Value outputs, Value logsumexps, int64_t parts,
                 GraphBuilder& b) {
  const auto by_part = [&](Value x) {
    Shape shape(ShapeOf(x));
    shape[0] /= parts;
    shape.insert(shape.begin(), parts);
    return b.Reshape(x, shape);
  };
  outputs = by_part(outputs);
  logsumexps = by_part(logsumexps);
  const llvm::ArrayRef<int64_t> rows = ShapeOf(logsumexps).take_front(4);
  const bool has_two_terms = ShapeOf(logsumexps).size() > rows.size();
  const auto term = [&](int64_t number) {
    Box box = Box::Whole(ShapeOf(logsumexps));
    box.spans.back() = {.size = 1, .offset = number};
    return b.Reshape(b.Slice(logsumexps, box), rows);
  };
  const auto replace = [&](Value x, double from, double to) {
    return b.Map(kSelect,
                 {b.Map(kEq, {x, b.Filled(x, from)}), b.Filled(x, to), x});
  };
  const auto for_each_part = [&](Value x) {
    return b.Reindex(x, {1, 2, 3}, rows);
  };
  const Shape first = {0};

  // A part that is wholly masked has an infinite logsumexp, and no weight.
  const Value largest =
      replace(has_two_terms ? term(0) : logsumexps, kInfinity, -kInfinity);
  const Value most =
      replace(b.Reduce(Combiner::kMax, largest, first), -kInfinity, kInfinity);
  Value exponents = b.Map(kSub, {largest, for_each_part(most)});
  if (has_two_terms) exponents = b.Map(kAdd, {exponents, term(1)});
  const Value weights = b.Map(kExp, exponents);
  const Value total = replace(b.Reduce(Combiner::kAdd, weights, first), 0, 1);
  const Value shares = b.Reindex(b.Map(kDiv, {weights, for_each_part(total)}),
                                 {0, 1, 3, 2}, ShapeOf(outputs));
  const Value terms =
      b.Map(kMul, {shares, b.Convert(outputs, ElementOf(shares))});
  const Value output =
      b.Convert(b.Reduce(Combiner::kAdd, terms, first), ElementOf(outputs));

  const Value logarithm = b.Map(kLog, total);
  if (!has_two_terms) return {output, b.Map(kAdd, {most, logarithm})};
  Shape column(ShapeOf(most));
  column.push_back(1);
  return {output,
          b.Concatenate({b.Reshape(most, column), b.Reshape(logarithm, column)},
                        3)};
}

class Caller {
 public:
  Caller(mlir::MLIRContext* context, const AttentionModel& model)
      : model_(model), b_(context) {}

  // All the results of the routine that gives `op`.
  Values Call(AttentionOp op) {
    b_.InsertBefore(op);
    const mlir::RankedTensorType query = TypeOf(op.getOperand(kAttentionQuery));
    const mlir::RankedTensorType key = TypeOf(op.getOperand(kAttentionKey));
    const int64_t keys = key.getDimSize(1), part_keys = KeysInPart(op);
    const int64_t parts = CeilDiv(keys, part_keys);
    Shape outputs(query.getShape());
    outputs[0] *= parts;
    struct Choice {
      std::string_view routine;
      llvm::SmallVector<mlir::Type> results;
      int64_t products;
    } choice = {parts > 1 ? kAttentionInParts : kAttention,
                {query.clone(outputs),
                 query.clone(LogsumexpShape(outputs, HasBias(op)),
                             mlir::Float32Type::get(op.getContext()))},
                2};
    if (FirstKindOf(op.getKind(), model_) == AttentionKind::kKey) {
      choice = {kAttentionKeyGradients, {key, key}, 4};
    } else if (IsGradient(op.getKind())) {
      choice = model_.splits_gradients
                   ? Choice{kAttentionQueryGradient, {query}, 3}
                   : Choice{kAttentionGradients, {query, key, key}, 5};
    }
    const llvm::SmallVector<StridedView> operands = OperandsOf(op);
    CallOp call =
        parts > 1 ? CallInPlaceOf(op, choice.routine, operands, choice.results,
                                  {{"part_keys", {part_keys}},
                                   {"allow_tf32", {op.getAllowTf32()}}})
                  : CallInPlaceOf(op, choice.routine, operands, choice.results,
                                  {{"causal", {op.getCausal()}},
                                   {"dropout", {HasDropout(op)}},
                                   {"allow_tf32", {op.getAllowTf32()}}});
    // Causal attention computes only a triangle of the scores.
    call.setWork((op.getCausal() ? 1 : 2) * choice.products *
                 query.getNumElements() * keys);
    if (parts == 1) return Values(call.getResults());
    return JoinParts(call.getResult(0), call.getResult(1), parts, b_);
  }

 private:
  // All the keys, unless the heads alone would leave the device idle.
  int64_t KeysInPart(AttentionOp op) const {
    const llvm::ArrayRef<int64_t> query =
        ShapeOf(op.getOperand(kAttentionQuery));
    const int64_t keys = ShapeOf(op.getOperand(kAttentionKey))[1];
    const int64_t parts = std::min(model_.tasks_to_fill / (query[0] * query[2]),
                                   keys / kLeastPartKeys);
    if (parts < 2 || query[1] > kMostQueriesInParts || op.getCausal() ||
        IsGradient(op.getKind()) || HasDropout(op)) {
      return keys;
    }
    return RoundUp(CeilDiv(keys, parts), BiasSummary::kTile);
  }

  llvm::SmallVector<StridedView> OperandsOf(AttentionOp op) {
    Values operands(op.getInputs());
    const Value key = Shared(operands[kAttentionKey]),
                value = Shared(operands[kAttentionValue]);
    if (key && value && key.getType() == value.getType()) {
      operands[kAttentionKey] = key;
      operands[kAttentionValue] = value;
    }
    if (HasBias(op) && model_.summarizes_bias) {
      const unsigned bias = BiasPosition(op.getKind());
      Value& summary = summaries_[operands[bias]];
      if (!summary) summary = Summarize(operands[bias], b_);
      operands.insert(operands.begin() + bias + 1, summary);
    }
    llvm::SmallVector<StridedView> views;
    for (auto [position, operand] : llvm::enumerate(operands)) {
      views.push_back(
          ViewOf(operand, IsSequence(op.getKind(), position), model_));
    }
    return views;
  }

  Value Shared(Value sequence) {
    Value& shared = shared_heads_[sequence];
    if (!shared) shared = SharedHeads(sequence, 2, b_);
    return shared;
  }

  const AttentionModel& model_;
  GraphBuilder b_;
  // The gradients use what the output used, and layers have a bias in common.
  llvm::DenseMap<Value, Value> shared_heads_, summaries_;
};

}  // namespace

void CallAttention(mlir::func::FuncOp function, const AttentionModel& model) {
  const auto ops = llvm::to_vector(function.getOps<AttentionOp>());
  Caller caller(function.getContext(), model);
  // All ops that share a call are replaced before any of their users is.
  for (AttentionOp op : ops) {
    if (op->use_empty()) continue;
    const Values results = caller.Call(op);
    const int first = static_cast<int>(FirstKindOf(op.getKind(), model));
    for (AttentionOp sibling : ops) {
      if (!ShareCall(op, sibling, model)) continue;
      sibling.replaceAllUsesWith(
          results[static_cast<int>(sibling.getKind()) - first]);
    }
  }
}

}  // namespace tarry
