// Pads the ops that combine many elements into one.

#include <limits>
#include <utility>

#include "ir/attention.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/bounds/padder.h"

namespace tarry {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// A padded query with this logsumexp gives every key a weight of 0.
constexpr double kHugeLogsumexp = 1e30;

}  // namespace

Value Padder::Pad(ReduceOp op) {
  return Copy(op, Masked(op.getInput(), op.getDims(),
                         IdentityOf(op.getCombiner(), ElementOf(op))));
}

Value Padder::Pad(ScanOp op) {
  if (!symbols_.HasGaps(SizesOf(op)[op.getDim()])) return Copy(op);
  return Copy(op, Masked(op.getInput(), op.getDim(),
                         IdentityOf(op.getCombiner(), ElementOf(op))));
}

// Zeros on one side would not do, since the other side may hold NaN.
Value Padder::Pad(DotOp op) {
  if (!SizesOf(op.getLhs()).back().is_fixed()) {
    Zeroed(op.getLhs());
    Zeroed(op.getRhs());
  }
  return Copy(op);
}

Value Padder::Pad(ConvolutionOp op) {
  const auto [input, filter, output] = TensorsOf(op);
  const ConvolutionKind kind = op.getKind();
  if (symbols_.Varies(filter)) return nullptr;
  // The output's bounds need not be those that follow from the input's.
  Shape output_shape = PaddedShapeOf(output);
  bool sums_padding = kind == ConvolutionKind::kFilter;
  for (size_t d = 0; d < op.getStrides().size(); ++d) {
    const Number size = SizesOf(input)[op.getInputDims()[d + 2]];
    sums_padding |= !size.is_fixed();
    const int64_t window = ShapeOf(filter)[op.getFilterDims()[d + 2]];
    const int64_t room = symbols_.PaddedSize(size) + 2 * op.getPadding()[d] -
                         op.getDilations()[d] * (window - 1) - 1;
    output_shape[op.getOutputDims()[d + 2]] = room / op.getStrides()[d] + 1;
  }
  const Ints input_space = op.getInputDims().drop_front(2);
  const Ints output_space = op.getOutputDims().drop_front(2);
  const auto read_input = [&] {
    return sums_padding ? CompactZeroed(input, input_space) : Padded(input);
  };
  const auto read_output = [&] {
    return sums_padding
               ? b_.Resize(CompactZeroed(output, output_space), output_shape)
               : Padded(output);
  };
  if (kind == ConvolutionKind::kFilter)
    return Copy(op, {read_input(), read_output()});
  if (kind == ConvolutionKind::kInput)
    return b_.Spread(Copy(op, read_output()), SizesOf(op), input_space);
  const Value result =
      b_.Copy(op, {read_input(), Padded(filter)}, output_shape);
  return b_.Spread(b_.Resize(result, PaddedShapeOf(op)), SizesOf(op),
                   output_space);
}

Value Padder::HideKeys(Value old, int64_t dim) {
  mlir::Operation* const op = old.getDefiningOp();
  const Numbers sizes = SizesOf(old);
  if (auto reindex = llvm::dyn_cast_or_null<ReindexOp>(op);
      reindex && llvm::count(reindex.getDims(), dim) == 1) {
    return Copy(
        op, HideKeys(reindex.getInput(), PositionOf(dim, reindex.getDims())));
  }
  if (auto reshape = llvm::dyn_cast_or_null<ReshapeOp>(op);
      reshape && KeepsFactors(reshape) && dim == std::ssize(sizes) - 1) {
    const Numbers from = SizesOf(reshape.getInput());
    if (!from.empty() && from.back() == sizes.back())
      return Copy(op, HideKeys(reshape.getInput(), std::ssize(from) - 1));
  }
  Zeroed(old);
  return Masked(old, dim, NumberAttr(ElementOf(old), -kInfinity));
}

Value Padder::BiasFor(AttentionOp op) {
  if (HasBias(op))
    return HideKeys(op.getOperand(BiasPosition(op.getKind())), 3);
  const Numbers query = SizesOf(op.getOperand(kAttentionQuery));
  const Number keys = SizesOf(op.getOperand(kAttentionKey))[1];
  const Shape shape =
      symbols_.PaddedShape({query[0], query[2], query[1], keys});
  const mlir::Type element = ElementOf(op.getOperand(kAttentionQuery));
  const Value zeros = b_.Constant(NumberAttr(element, 0), shape[3]);
  return b_.Along(b_.Masked(zeros, keys, 0, NumberAttr(element, -kInfinity)), 3,
                  shape);
}

// Padded keys are hidden by a bias, unless causality hides them already.
Value Padder::Pad(AttentionOp op) {
  const AttentionKind kind = op.getKind();
  const Numbers query = SizesOf(op.getOperand(kAttentionQuery));
  const Number keys = SizesOf(op.getOperand(kAttentionKey))[1];
  const bool needs_bias =
      HasBias(op) ||
      (!keys.is_fixed() && (!op.getCausal() || keys != query[1]));
  const bool has_gaps = symbols_.HasGaps(keys) || symbols_.HasGaps(query[1]);
  // Causality and dropout go by position, which gaps would shift.
  if (!query[3].is_fixed() || (op.getCausal() && needs_bias) ||
      (has_gaps && (op.getCausal() || HasDropout(op)))) {
    return nullptr;
  }

  const unsigned bias_position = BiasPosition(kind);
  for (unsigned i = 0; i < bias_position; ++i) {
    const bool is_key = i == kAttentionKey || i == kAttentionValue;
    if (is_key ? !keys.is_fixed() : IsGradient(kind) && !query[1].is_fixed())
      Zeroed(op.getOperand(i));
  }
  const Value bias = needs_bias ? BiasFor(op) : nullptr;
  llvm::SmallVector<Value> operands;
  for (const Value old : op.getOperands()) operands.push_back(Padded(old));
  if (HasBias(op)) operands[bias_position] = bias;
  const bool adds_bias = needs_bias && !HasBias(op);
  if (adds_bias) operands.insert(operands.begin() + bias_position, bias);

  if (IsGradient(kind)) {
    Value& logsumexp = operands[kAttentionLogsumexp];
    logsumexp = Masked(op.getOperand(kAttentionLogsumexp), 2,
                       NumberAttr(ElementOf(logsumexp), kHugeLogsumexp));
    if (adds_bias) {
      Shape shape(ShapeOf(logsumexp));
      shape.push_back(1);
      const Value first = b_.Reshape(logsumexp, shape);
      logsumexp = b_.Concatenate({first, b_.Filled(first, 0)}, 3);
    }
  }
  if (kind != AttentionKind::kLogsumexp || !adds_bias)
    return b_.Copy(op, operands, PaddedShapeOf(op));
  const Value terms = b_.Copy(
      op, operands, LogsumexpShape(ShapeOf(operands[0]), /*has_bias=*/true));
  return b_.Reduce(Combiner::kAdd, terms, 3);
}

// A routine treats the slices along its indices alike. Other dimensions may be
// padded only for a scan, in which no element depends on a later one.
Value Padder::Pad(CallOp op) {
  const IterationSpace space = op.getIterationSpace();
  const bool is_scan = FamilyOf(op.getRoutine()) == "scan";
  const auto can_pad = [&](Value tensor, const Shape& indices) {
    return llvm::all_of_zip(
        SizesOf(tensor), indices, [&](Number size, int64_t index) {
          return size.is_fixed() || index != IterationSpace::kOpaque || is_scan;
        });
  };
  if (!llvm::all_of_zip(op.getOperands(), space.operands, can_pad) ||
      !llvm::all_of_zip(op.getResults(), space.results, can_pad)) {
    return nullptr;
  }
  for (const Value operand : op.getOperands()) Zeroed(operand);
  if (!is_scan) return Copy(op);

  const Value rows = op.getOperand(0), result = op.getResult(0);
  const int64_t last = TypeOf(rows).getRank() - 1;
  Value scanned = Copy(op, Compact(rows, last));
  // The length stands for the true elements that are missing.
  if (op.getRoutine() == "scan.nonzero")
    scanned = b_.Apply(kMin, scanned, SizesOf(rows)[last]);
  return b_.Spread(scanned, SizesOf(result), last);
}

}  // namespace tarry
