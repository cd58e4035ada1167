#include "passes/fusion/long_rows.h"

#include <cstdint>
#include <limits>
#include <optional>

#include "ir/box.h"
#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/recomputation.h"
#include "passes/simplify/simplify.h"
#include "support/math.h"

namespace tarry {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

// One warp holds a chunk, so that its reductions need no barrier.
constexpr int64_t kChunk = 1024;

// The reduction that defines `value`, if it is along the last dimension only.
ReduceOp RowReductionOf(Value value, Combiner combiner) {
  auto reduce = value ? value.getDefiningOp<ReduceOp>() : nullptr;
  return reduce && reduce.getCombiner() == combiner &&
                 reduce.getDims() == llvm::ArrayRef(TypeOf(reduce).getRank())
             ? reduce
             : nullptr;
}

// The tensor with an element for each row of `value`, which repeats it.
Value RepeatedInRows(Value value) {
  const StridedView view = SlicedView(value, [](StridedView&) { return true; });
  const auto rows = ShapeOf(value).drop_back();
  for (auto [size, stride, dense] :
       llvm::zip(rows, view.strides, DenseStrides<Shape>(rows))) {
    if (size != 1 && stride != dense) return nullptr;
  }
  return view.strides.back() == 0 && CountOf(view.base) == Product(rows)
             ? view.base
             : nullptr;
}

// `sum` adds up exp(`shifted`), where `shifted` is a row less its `peak`.
struct Softmax {
  ReduceOp peak, sum;
  Value shifted;

  static std::optional<Softmax> Match(Value value) {
    ReduceOp sum = RowReductionOf(value, Combiner::kAdd);
    MapOp exp = sum ? MapOf(sum.getInput(), kExp) : nullptr;
    MapOp shifted = exp ? MapOf(exp.getOperand(0), kSub) : nullptr;
    if (!shifted || IsHalf(ElementOf(sum))) return std::nullopt;
    ReduceOp peak =
        RowReductionOf(RepeatedInRows(shifted.getOperand(1)), Combiner::kMax);
    if (!peak || peak.getInput() != shifted.getOperand(0)) return std::nullopt;
    return Softmax{peak, sum, shifted};
  }

  // Whether `value` is the sum of each row of the log-softmax. If that was
  // rounded to a half type first, its exact sum is only more accurate.
  bool IsSumOfLogs(Value value) {
    ReduceOp total = RowReductionOf(value, Combiner::kAdd);
    if (!total || total.getType() != sum.getType()) return false;
    Value terms = total.getInput();
    while (MapOp rounding = MapOf(terms, kConvert)) {
      terms = rounding.getOperand(0);
      if (ElementOf(terms).isInteger()) return false;
    }
    MapOp logs = MapOf(terms, kSub);
    if (!logs || logs.getOperand(0) != shifted) return false;
    const Value offset = RepeatedInRows(logs.getOperand(1));
    MapOp log = offset ? MapOf(offset, kLog) : nullptr;
    if (!log) return false;
    Value argument = log.getOperand(0);
    while (KeepsOrder(argument.getDefiningOp()))
      argument = argument.getDefiningOp()->getOperand(0);
    return argument == sum.getResult();
  }
};

// Builds the statistics of `x` from those of its chunks.
class Chunks {
 public:
  Chunks(Value x, GraphBuilder& b) : b_(b), length_(ShapeOf(x).back()) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    Shape shape(ShapeOf(x));
    shape.back() = RoundUp(length_, kChunk);
    const Value padded =
        b.UpdateSlice(b.Constant(NumberAttr(ElementOf(x), -kInfinity), shape),
                      x, Box::Whole(ShapeOf(x)));
    shape.back() /= kChunk;
    shape.push_back(kChunk);
    const Value chunks = b.Reshape(padded, shape);
    peaks_ = Reduce(Combiner::kMax, chunks);
    // A chunk that is all minus infinity must give zeros, and not NaNs.
    shifts_ = b.Map(kMax, {peaks_, b.Filled(peaks_, Lowest(x))});
    shifted_ = b.Map(kSub, {chunks, Repeat(shifts_, chunks)});
    peak_ = Reduce(Combiner::kMax, peaks_);
    const Value sums = Reduce(Combiner::kAdd, b.Map(kExp, shifted_));
    const Value scales = b.Map(kExp, LessPeak(peaks_));
    sum_ = Reduce(Combiner::kAdd, b.Map(kMul, {sums, scales}));
  }

  Value peak() const { return peak_; }
  Value sum() const { return sum_; }

  // No term here is positive, so nothing cancels.
  Value SumOfLogs() {
    const auto counting = [&](Value like, int64_t start, Shape strides) {
      strides.insert(strides.begin(), ShapeOf(like).size() - strides.size(), 0);
      return b_.Iota(start, strides, ShapeOf(like));
    };
    const Value position = counting(shifted_, 0, {kChunk, 1});
    const Value inside =
        b_.Map(kLt, {position, counting(shifted_, length_, {})});
    const Value within =
        Reduce(Combiner::kAdd,
               b_.Map(kSelect, {inside, shifted_, b_.Filled(shifted_, 0)}));
    const Value sizes =
        b_.Convert(b_.Map(kMin, {counting(peaks_, length_, {-kChunk}),
                                 counting(peaks_, kChunk, {})}),
                   ElementOf(peaks_));
    const Value total = Reduce(
        Combiner::kAdd, b_.Map(kFma, {sizes, LessPeak(shifts_), within}));
    return b_.Map(kFma, {b_.Filled(sum_, -static_cast<double>(length_)),
                         b_.Map(kLog, sum_), total});
  }

 private:
  static double Lowest(Value x) {
    return ElementOf(x).isF32() ? std::numeric_limits<float>::lowest()
                                : std::numeric_limits<double>::lowest();
  }

  Value Reduce(Combiner combiner, Value x) {
    return b_.Reduce(combiner, x, TypeOf(x).getRank() - 1);
  }

  Value Repeat(Value x, Value like) {
    return b_.Reindex(x, FirstDims(TypeOf(x).getRank()), ShapeOf(like));
  }

  Value LessPeak(Value x) { return b_.Map(kSub, {x, Repeat(peak_, x)}); }

  GraphBuilder& b_;
  const int64_t length_;
  Value shifted_;         // For each element.
  Value peaks_, shifts_;  // For each chunk.
  Value peak_, sum_;      // For each row.
};

}  // namespace

void SplitLongRows(mlir::func::FuncOp function, const PassOptions& options) {
  llvm::SmallVector<ReduceOp> long_reductions;
  llvm::SmallVector<Softmax> found;
  for (ReduceOp op : function.getOps<ReduceOp>()) {
    if (CountOf(op.getInput()) <=
        CountOf(op) * options.device.longest_resident_row) {
      continue;
    }
    long_reductions.push_back(op);
    if (const auto softmax = Softmax::Match(op)) found.push_back(*softmax);
  }
  if (found.empty()) return;

  const auto implicit =
      ImplicitValues::ForKernels(function.front(), options.storable_bytes);
  GraphBuilder b(function.getContext());
  for (Softmax& softmax : found) {
    // Rows that are never in memory cost no traffic to repeat.
    if (implicit.Contains(softmax.peak.getInput())) continue;
    b.InsertBefore(softmax.peak);
    Chunks chunks(softmax.peak.getInput(), b);
    for (ReduceOp op : long_reductions) {
      if (softmax.IsSumOfLogs(op)) op.replaceAllUsesWith(chunks.SumOfLogs());
    }
    softmax.peak.replaceAllUsesWith(chunks.peak());
    softmax.sum.replaceAllUsesWith(chunks.sum());
  }
  Simplify(function);
}

}  // namespace tarry
