#include "codegen/kernel/lower/evaluator.h"

#include <algorithm>

#include "ir/graph.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "support/math.h"

namespace tarry {
namespace {

ExprId Weighted(Expressions& e, const Point& at,
                llvm::ArrayRef<int64_t> strides, int64_t offset = 0) {
  llvm::SmallVector<Expressions::Term> terms;
  for (auto [index, stride] : llvm::zip(at, strides)) {
    terms.push_back({index, stride});
  }
  return e.Affine(terms, offset);
}

}  // namespace

std::pair<Shape, Shape> Partition(llvm::ArrayRef<int64_t> shape,
                                  llvm::ArrayRef<int64_t> dims) {
  Shape outside, inside;
  for (auto [dim, size] : llvm::enumerate(shape)) {
    (llvm::is_contained(dims, dim) ? inside : outside).push_back(size);
  }
  return {outside, inside};
}

ExprId Evaluator::Linearize(const Point& at, llvm::ArrayRef<int64_t> shape) {
  return Weighted(e_, at, DenseStrides<Shape>(shape));
}

Point Evaluator::Delinearize(ExprId position, llvm::ArrayRef<int64_t> shape) {
  Point point(shape.size(), e_.Integer(0));
  const int64_t first =
      llvm::find_if(shape, [](int64_t size) { return size != 1; }) -
      shape.begin();
  for (int64_t dim = std::ssize(shape) - 1; dim > first; --dim) {
    std::tie(position, point[dim]) = e_.DivMod(position, shape[dim]);
  }
  if (first < std::ssize(shape)) point[first] = position;
  return point;
}

Point Evaluator::Interleave(const Point& kept, const Point& inner,
                            llvm::ArrayRef<int64_t> reduced) {
  Point point = kept;
  for (auto [dim, index] : llvm::zip(reduced, inner)) {
    point.insert(point.begin() + dim, index);
  }
  return point;
}

ExprId Evaluator::Start(const Span& span, int64_t size) {
  if (!span.shift) return e_.Integer(span.offset);
  // The clamp changes nothing, but tells the loads that they are in bounds.
  const int64_t reach = (span.size - 1) * span.stride;
  const int64_t lowest = std::max<int64_t>(-reach, 0);
  const ExprId slack =
      e_.Affine({{Evaluate(span.shift, {})}}, span.offset - lowest);
  return e_.Affine({{e_.Clamp(slack, size - std::abs(reach))}}, lowest);
}

Point Evaluator::Sliced(const Box& box, llvm::ArrayRef<int64_t> shape,
                        const Point& at) {
  Point point;
  for (auto [span, size, index] : llvm::zip(box.spans, shape, at)) {
    point.push_back(e_.Affine({{Start(span, size)}, {index, span.stride}}));
  }
  return point;
}

ExprId Evaluator::Evaluate(mlir::Value value, const Point& at) {
  const std::pair key(value.getAsOpaquePointer(), at);
  if (auto found = known_.find(key); found != known_.end())
    return found->second;
  auto argument = llvm::dyn_cast<mlir::BlockArgument>(value);
  const ExprId expr = CountOf(value) == 0 ? e_.Constant(DTypeOf(value), 0)
                      : argument          ? Load(argument, at)
                                          : Compute(value.getDefiningOp(), at);
  return known_[key] = expr;
}

ExprId Evaluator::Load(mlir::BlockArgument argument, const Point& at) {
  ExprId inside = e_.True();
  for (auto [index, size] : llvm::zip(at, ShapeOf(argument))) {
    inside = e_.And(inside, e_.Within(index, size));
  }
  return e_.Load(DTypeOf(argument), static_cast<int>(argument.getArgNumber()),
                 Linearize(at, ShapeOf(argument)), inside);
}

ExprId Evaluator::Compute(mlir::Operation* op, const Point& at) {
  return llvm::TypeSwitch<mlir::Operation*, ExprId>(op)
      .Case([&](ConstantOp op) { return e_.Constant(op.getValue()); })
      .Case([&](IotaOp op) {
        return Weighted(e_, at, op.getStrides(), op.getStart());
      })
      .Case([&](MapOp op) {
        return e_.Apply(op.getFunction(), DTypeOf(op),
                        llvm::map_to_vector(op.getInputs(), [&](auto input) {
                          return Evaluate(input, at);
                        }));
      })
      .Case([&](CheckOp op) { return Evaluate(op.getInput(), at); })
      .Case([&](ReindexOp op) {
        Point point;
        for (int64_t dim : op.getDims()) {
          point.push_back(dim < 0 ? e_.Integer(0) : at[dim]);
        }
        return Evaluate(op.getInput(), point);
      })
      .Case([&](ReshapeOp op) { return Reshape(op, at); })
      .Case([&](SliceOp op) {
        const mlir::Value input = op.getInput();
        return Evaluate(input, Sliced(Box::Of(op), ShapeOf(input), at));
      })
      .Case(
          [&](GatherOp op) { return Evaluate(op.getInput(), Indexed(op, at)); })
      .Case([&](UpdateSliceOp op) { return Update(op, at); })
      .Case([&](ConcatenateOp op) { return Concatenate(op, at); })
      .Case([&](ReduceOp op) { return Reduce(op, at); })
      .Default([](mlir::Operation* op) -> ExprId {
        llvm::reportFatalInternalError("Evaluator::Compute has no case for " +
                                       op->getName().getStringRef());
      });
}

// The last dimensions keep their indices if they keep their sizes. So an index
// in the padding of a row needs no division, which would carry it to the next.
ExprId Evaluator::Reshape(ReshapeOp op, const Point& at) {
  llvm::ArrayRef<int64_t> from = ShapeOf(op.getInput()), to = ShapeOf(op);
  while (!from.empty() && !to.empty() && from.back() == to.back()) {
    from = from.drop_back();
    to = to.drop_back();
  }
  const auto* rest = at.begin() + to.size();
  Point point = Delinearize(Linearize(Point(at.begin(), rest), to), from);
  point.insert(point.end(), rest, at.end());
  return Evaluate(op.getInput(), point);
}

ExprId Evaluator::Update(UpdateSliceOp op, const Point& at) {
  const ExprId old = Evaluate(op.getInput(), at);
  if (CountOf(op.getUpdate()) == 0) return old;
  ExprId inside = e_.True();
  Point point;
  const Box box = Box::Of(op);
  for (auto [span, size, position] : llvm::zip(box.spans, ShapeOf(op), at)) {
    const int64_t stride = span.size == 1 ? 1 : span.stride;
    const ExprId distance = e_.Affine({{position}, {Start(span, size), -1}});
    const auto [index, between] = e_.DivMod(distance, stride);
    inside = e_.And(e_.And(inside, e_.Within(distance, span.size * stride)),
                    e_.Within(between, 1));
    point.push_back(span.size == 1 ? e_.Integer(0) : index);
  }
  return e_.Apply(ScalarFunction::kSelect, DTypeOf(op),
                  {inside, Evaluate(op.getUpdate(), point), old});
}

ExprId Evaluator::Concatenate(ConcatenateOp op, const Point& at) {
  const int64_t dim = op.getDim();
  int64_t end = ShapeOf(op)[dim];
  ExprId result = kNoExpr;
  for (mlir::Value piece : llvm::reverse(op.getInputs())) {
    const int64_t size = ShapeOf(piece)[dim];
    if (size == 0) continue;
    const ExprId before_end =
        e_.Apply(ScalarFunction::kLt, proto::BOOL, {at[dim], e_.Integer(end)});
    end -= size;
    Point point = at;
    point[dim] = size == 1 ? e_.Integer(0) : e_.Affine({{at[dim]}}, -end);
    const ExprId element = Evaluate(piece, point);
    result = result == kNoExpr ? element
                               : e_.Apply(ScalarFunction::kSelect, DTypeOf(op),
                                          {before_end, element, result});
  }
  return result;
}

ExprId Evaluator::Reduce(ReduceOp op, const Point& at) {
  if (CountOf(op.getInput()) == 0) {
    return e_.Constant(IdentityOf(op.getCombiner(), ElementOf(op)));
  }
  // A backend may run the inner loops in any order, so ordered sums avoid them.
  LoopSet busy = op->hasAttr(kInOrderAttr) ? axes_.inner() : 0;
  for (ExprId index : at) busy |= e_.expr(index).free;
  const Shape sizes = Partition(ShapeOf(op.getInput()), op.getDims()).second;
  const Axis axis = axes_.Reduced(sizes, busy);
  const Point point =
      Interleave(at, Delinearize(axis.position, sizes), op.getDims());
  return e_.Reduce(op.getCombiner(), axis.loops,
                   Evaluate(op.getInput(), point));
}

}  // namespace tarry
