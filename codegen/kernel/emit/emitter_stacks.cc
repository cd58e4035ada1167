// The emitter's two-dimensional vectors. A stack holds the lanes of several
// rows, which are consecutive points of the stacked loop, one after another:
//
//   a value of the lane loop only      a b c d
//   a value of the stacked loop only   p q
//   a value of both                    pa pb pc pd qa qb qc qd
//
// Arithmetic works on whole stacks. Memory is accessed in contiguous pieces,
// each of which is an ordinary vector.

#include <bit>
#include <cstdint>
#include <utility>

#include "codegen/kernel/emit/emitter.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace tarry {

using ::mlir::Value;

void Emitter::BindStack(int loop, Value counter, int64_t height) {
  Bind(loop, counter);
  scope_.stacked = height > 1 ? loop : kNoLoop;
  scope_.height = height;
}

Value Emitter::Spread(Value value, LoopSet from, LoopSet to) {
  if (!IsStacked(to) || WidthOf(value) == 1 || WidthOf(value) == WidthFor(to))
    return value;
  const int64_t lanes = LanesFor(to);
  return Shuffle(value, value, WidthFor(to), [&](int64_t i) {
    return IsStacked(from) ? i / lanes : i % lanes;
  });
}

Value Emitter::StackedSum(const Expr& sum) {
  const int64_t width = WidthFor(sum.free);
  Value total = Splat(Get(sum.number), width);
  for (auto [id, coefficient] : llvm::zip(sum.operands, sum.coefficients)) {
    const Expr& term = kernel_.exprs[id];
    const bool is_loop = term.kind == Expr::Kind::kLoop;
    Value value = is_loop ? CounterOf(term.id) : Get(id);
    if (const int64_t points = WidthFor(term.free); is_loop && points > 1) {
      value = Add(Splat(value, points),
                  Make<mlir::arith::ConstantOp>(
                      b_.getI64VectorAttr(llvm::to_vector(llvm::seq(points)))));
    }
    value = Mul(value, Splat(Get(coefficient), WidthOf(value)));
    total = Add(total, Splat(Spread(value, term.free, sum.free), width));
  }
  return total;
}

Emitter::Pieces Emitter::PiecesAt(ExprId index) const {
  const LoopSet free = kernel_.exprs[index].free;
  if (kernel_.exprs[index].kind != Expr::Kind::kAffine ||
      (scope_.mask && LanesFor(free) > 1)) {
    return Pieces::kRows;
  }
  const std::optional<Number> down = kernel_.StrideOf(index, scope_.stacked);
  if (kernel_.StrideOf(index, lane_) != Number{1})
    return down == Number{1} ? Pieces::kColumns : Pieces::kRows;
  return down == Number{scope_.width} ? Pieces::kWhole : Pieces::kRows;
}

void Emitter::ForEachPiece(Pieces pieces, LoopSet free,
                           llvm::function_ref<void(int64_t piece)> body) {
  const int lane = lane_, stacked = scope_.stacked;
  const int64_t lanes = LanesFor(free), height = scope_.height;
  const Value first_lane = CounterOf(lane), first_row = CounterOf(stacked);
  const int64_t count = pieces == Pieces::kRows      ? height
                        : pieces == Pieces::kColumns ? lanes
                                                     : 1;
  for (int64_t piece = 0; piece < count; ++piece) {
    Scoped([&] {
      const int64_t row = pieces == Pieces::kRows ? piece : 0;
      BindStack(stacked, Add(first_row, Int(row)), /*height=*/1);
      if (pieces == Pieces::kWhole) BindLanes(first_lane, lanes * height);
      if (pieces == Pieces::kColumns) {
        if (lanes > 1) Bind(lane, Add(first_lane, Int(piece)));
        lane_ = stacked;
        BindLanes(first_row, height);
      }
      body(piece);
    });
    lane_ = lane;
  }
}

Value Emitter::ReadPieces(Pieces pieces, LoopSet free,
                          llvm::function_ref<Value()> read) {
  Values parts;
  ForEachPiece(pieces, free, [&](int64_t) { parts.push_back(read()); });
  return pieces == Pieces::kColumns ? Transpose(parts) : Concatenate(parts);
}

void Emitter::WritePieces(const Store& store, Value value) {
  const LoopSet free = kernel_.exprs[store.index].free;
  const Pieces pieces = PiecesAt(store.index);
  const int64_t lanes = LanesFor(free), height = scope_.height;
  value = Splat(value, lanes * height);
  ForEachPiece(pieces, free, [&](int64_t piece) {
    Write(store, Shuffle(value, value, WidthFor(free), [&](int64_t i) {
            return pieces == Pieces::kColumns ? i * lanes + piece
                                              : piece * lanes + i;
          }));
  });
}

Value Emitter::Transpose(Values columns) {
  const int64_t lanes = std::ssize(columns), height = WidthOf(columns[0]);
  if (lanes != height || !std::has_single_bit(columns.size())) {
    const Value all = Concatenate(columns);
    return Shuffle(all, all, lanes * height,
                   [&](int64_t i) { return i % lanes * height + i / lanes; });
  }
  // Each round exchanges the off-diagonal blocks of one size.
  for (int64_t size = lanes / 2; size > 0; size /= 2) {
    for (int64_t first = 0; first < lanes; ++first) {
      if ((first & size) != 0) continue;
      const Value a = columns[first], b = columns[first + size];
      for (const int64_t shift : {int64_t{0}, size}) {
        columns[first + shift] = Shuffle(a, b, lanes, [&](int64_t i) {
          return ((i & size) != 0 ? lanes + i - size : i) + shift;
        });
      }
    }
  }
  return Concatenate(columns);
}

}  // namespace tarry
