#include "tests/conformance/random_graph.h"

#include <algorithm>
#include <utility>

#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "support/math.h"

namespace tarry::conformance {
namespace {

using ::mlir::Type;
using ::mlir::Value;
using enum ScalarFunction;

// No step starts from a larger value.
constexpr int64_t kSmall = 2000, kLarge = 300000;
constexpr int64_t kMaxRank = 5;

}  // namespace

RandomGraph::RandomGraph(uint64_t seed, bool large, Data data)
    : Graph(seed, data) {
  Shape shape(Draw(1, 4));
  do {
    for (int64_t& size : shape) size = AnySize();
  } while (Product(shape) > kSmall);
  while (large && Product(shape) < kLarge / 3) {
    int64_t& size = shape[Draw(0, std::ssize(shape) - 1)];
    size = 2 * size + Pick({0, 0, 1});
  }
  std::vector<Value> sources = {AnyArgument(shape, TypeNamed("f32"))};
  for (int64_t left = Draw(3, 10); left > 0; --left) {
    using G = RandomGraph;
    const auto step =
        Pick({&G::Unary,       &G::Unary,      &G::Binary,   &G::Binary,
              &G::Binary,      &G::Select,     &G::Cast,     &G::Permute,
              &G::Permute,     &G::Broadcast,  &G::Regroup,  &G::Cut,
              &G::Paste,       &G::SumOfParts, &G::Join,     &G::Look,
              &G::Spread,      &G::Fold,       &G::Fold,     &G::Accumulate,
              &G::Standardize, &G::Pool,       &G::Multiply, &G::Correlate,
              &G::Hint});
    Value x =
        OneIn(3) ? sources[Draw(0, std::ssize(sources) - 1)] : sources.back();
    if (ShapeOf(x).empty()) x = Reindex(x, {}, AnySize());
    const Value y = (this->*step)(x);
    if (y == x) continue;
    steps_.push_back(y);
    if (CountOf(y) > 0 && CountOf(y) <= (large ? kLarge : kSmall) &&
        TypeOf(y).getRank() <= kMaxRank) {
      sources.push_back(y);
    }
  }
  if (steps_.empty()) steps_.push_back(Map(kNeg, sources[0]));
  ChooseResults();
}

void RandomGraph::ChooseResults() {
  std::vector<Value> donors(arguments().begin(), arguments().end());
  for (Value step : steps_) {
    if (!step.use_empty() && !OneIn(5)) continue;
    results_.push_back(step);
    const auto donor = llvm::find_if(
        donors, [&](Value x) { return x.getType() == step.getType(); });
    if (donor == donors.end() || OneIn(3)) continue;
    Donate(*donor, step);
    donors.erase(donor);
  }
}

int64_t RandomGraph::AnySize() {
  return Pick<int64_t>({1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 35, 64, 130});
}

Shape RandomGraph::AnyOrder(int64_t rank) {
  Shape order = FirstDims(rank);
  for (int64_t i = 1; i < rank; ++i) std::swap(order[i], order[Draw(0, i)]);
  return order;
}

Shape RandomGraph::SomeDims(int64_t rank) {
  Shape dims = AnyOrder(rank);
  dims.resize(Draw(std::min<int64_t>(rank, 1), rank));
  llvm::sort(dims);
  return dims;
}

Box RandomGraph::AnyRegion(Value x, bool backward) {
  Box box = Box::Whole(ShapeOf(x));
  for (int64_t dim : SomeDims(TypeOf(x).getRank())) {
    const int64_t limit = ShapeOf(x)[dim];
    Span& span = box.spans[dim];
    span.stride = Pick({1, 1, 1, 2, 3});
    span.size = OneIn(40) ? 0 : Draw(1, CeilDiv(limit, span.stride));
    span.offset = span.size == 0 ? 0 : Draw(0, limit - 1 - span.last());
    if (backward && OneIn(4) && span.size > 0) {
      span = {span.size, span.last(), -span.stride};
    } else if (OneIn(4)) {
      span.shift = Scalar(TypeNamed("i64"), std::exchange(span.offset, 0));
    }
  }
  return box;
}

Value RandomGraph::AnyIndices(Ints shape, int64_t limit) {
  const Shape dims = SomeDims(std::ssize(shape));
  if (OneIn(4)) {
    Shape strides(shape.size(), 0);
    for (int64_t dim : dims) strides[dim] = Pick({1, 1, 2, -1});
    return Iota(Draw(-1, 1), strides, shape);
  }
  Shape sizes;
  for (int64_t dim : dims) sizes.push_back(shape[dim]);
  Value indices = Indices(sizes, 0, limit - 1);
  if (OneIn(2)) {
    const Value valid = Map(kLe, {Filled(indices, 0), indices});
    indices =
        Create<CheckOp>(sizes, ElementOf(indices), indices, valid, "{}", 0);
  }
  return Reindex(indices, dims, shape);
}

Value RandomGraph::AnyArgument(Ints shape, Type element) {
  const Shape order =
      OneIn(4) ? AnyOrder(std::ssize(shape)) : FirstDims(std::ssize(shape));
  const Value stored = Random(mlir::applyPermutation(shape, order), element);
  if (OneIn(4)) ArrivesSplit(stored, Draw(-1, std::ssize(shape) - 1));
  return Transpose(stored, mlir::invertPermutationVector(order));
}

Value RandomGraph::AnyValue(Ints shape, Type element) {
  for (Value step : steps_) {
    if (ShapeOf(step) == shape && ElementOf(step) == element && OneIn(2)) {
      return step;
    }
  }
  switch (Draw(0, 7)) {
    case 0:
      return Constant(NumberAttr(element, static_cast<double>(Vary(
                                              Pick({0, 1, 1, 3}), element))),
                      shape);
    case 1:
      return Reindex(Scalar(element, Vary(Draw(0, 3), element)), {}, shape);
    case 2:
      return Convert(AnyIndices(shape, 3), element);
    case 3:
    case 4: {
      const Shape dims = SomeDims(std::ssize(shape));
      Shape sizes;
      for (int64_t dim : dims) sizes.push_back(shape[dim]);
      return Reindex(AnyValue(sizes, element), dims, shape);
    }
    default:
      return AnyArgument(shape, element);
  }
}

Value RandomGraph::AsFloat(Value x) {
  return ElementOf(x).isInteger() ? Convert(x, TypeNamed("f32")) : x;
}

Value RandomGraph::WithRank(Value x, int64_t rank) {
  Shape shape(ShapeOf(x));
  while (std::ssize(shape) < rank) shape.insert(shape.begin(), 1);
  for (; std::ssize(shape) > rank; shape.erase(shape.begin())) {
    shape[1] *= shape[0];
  }
  return Reshape(x, shape);
}

Value RandomGraph::Unary(Value x) {
  if (ElementOf(x).isInteger()) return Map(kNot, x);
  if (OneIn(5)) {
    const ScalarFunction function = Pick({kSqrt, kLog1p});
    return Map(function, Map(kAbs, x));
  }
  return Map(Pick({kNeg, kAbs, kFloor, kTanh, kErf, kAtan}), x);
}

Value RandomGraph::Binary(Value x) {
  Value y = Like(x);
  if (ElementOf(x).isInteger(1)) return Map(Pick({kAnd, kOr, kXor}), {x, y});
  if (OneIn(2)) std::swap(x, y);
  if (OneIn(6)) return Map(kDiv, {x, Map(kAdd, {Map(kAbs, y), Filled(y, 1)})});
  return Map(Pick({kAdd, kAdd, kSub, kMul, kMin, kMax}), {x, y});
}

Value RandomGraph::Select(Value x) {
  const Value y = Like(x);
  const Value condition = Map(Pick({kLt, kLe, kNe}), {x, y});
  return OneIn(6) ? condition : Map(kSelect, {condition, x, Like(x)});
}

Value RandomGraph::Cast(Value x) {
  return Convert(x, TypeNamed(kAllTypes[Draw(0, std::ssize(kAllTypes) - 1)]));
}

Value RandomGraph::Permute(Value x) {
  return Transpose(x, AnyOrder(TypeOf(x).getRank()));
}

Value RandomGraph::Broadcast(Value x) {
  Shape shape(ShapeOf(x)), dims = FirstDims(std::ssize(shape));
  if (shape.size() > 1 && shape.back() == shape.front()) {
    dims.back() = 0;  // A diagonal.
    return Reindex(x, dims, Ints(shape).drop_back());
  }
  const int64_t added = Draw(0, std::ssize(shape));
  shape.insert(shape.begin() + added, Pick<int64_t>({1, 2, 3, 9}));
  for (int64_t& dim : dims) dim += dim >= added ? 1 : 0;
  return Reindex(x, dims, shape);
}

Value RandomGraph::Regroup(Value x) {
  Shape shape = {1};
  for (int64_t size : ShapeOf(x)) {
    const int64_t factor = Pick({2, 3, 4, 5});
    for (int64_t part :
         size % factor == 0 ? Shape{factor, size / factor} : Shape{size}) {
      if (OneIn(2) && shape.size() < kMaxRank) shape.push_back(1);
      shape.back() *= part;
    }
  }
  return Reshape(x, shape);
}

Value RandomGraph::Cut(Value x) { return Slice(x, AnyRegion(x, true)); }

Value RandomGraph::Paste(Value x) {
  const Box box = AnyRegion(x, false);
  if (OneIn(3)) return UpdateSlice(Filled(x, 0), Slice(x, box), box);
  const Value update = OneIn(2)
                           ? Binary(Slice(x, box))
                           : AnyValue(box.ToAttributes().sizes, ElementOf(x));
  return UpdateSlice(x, update, box);
}

Value RandomGraph::SumOfParts(Value x) {
  const int64_t dim = AnyDim(x), size = ShapeOf(x)[dim];
  const int64_t step = CeilDiv(size, 3), overlap = Pick({0, 0, 0, 1});
  Value sum = Filled(x, 0);
  for (int64_t part : AnyOrder(CeilDiv(size, step))) {
    Box box = Box::Whole(ShapeOf(x));
    box.spans[dim] = {std::min(step + overlap, size - part * step),
                      part * step};
    const Value update = Unary(Slice(x, box));
    sum = Map(kAdd, {sum, UpdateSlice(Filled(x, 0), update, box)});
  }
  return sum;
}

Value RandomGraph::Join(Value x) {
  const int64_t dim = AnyDim(x);
  Shape shape(ShapeOf(x));
  llvm::SmallVector<Value> parts = {x};
  for (int64_t more = Draw(1, 2); more > 0; --more) {
    shape[dim] = OneIn(2) ? ShapeOf(x)[dim] : Draw(0, 3);
    const Value part = AnyValue(shape, ElementOf(x));
    parts.insert(OneIn(2) ? parts.begin() : parts.end(), part);
  }
  return Concatenate(parts, dim);
}

Value RandomGraph::Look(Value x) {
  Shape shape(ShapeOf(x)), dims = FirstDims(std::ssize(shape));
  const Shape indexed = SomeDims(std::ssize(shape));
  for (int64_t dim : indexed) {
    shape[dim] = Draw(1, shape[dim] + 2);
    dims[dim] = -1;
  }
  llvm::SmallVector<Value> indices;
  for (int64_t dim : indexed) {
    indices.push_back(AnyIndices(shape, ShapeOf(x)[dim]));
  }
  return Gather(x, indices, dims, shape);
}

Value RandomGraph::Spread(Value x) {
  Shape shape(ShapeOf(x)), dims = FirstDims(std::ssize(shape));
  const int64_t dim = AnyDim(x);
  shape[dim] = Draw(1, shape[dim] + 2);
  dims[dim] = -1;
  if (OneIn(2)) {  // The gradient of a gather, added to another.
    const Value zeros = Constant(NumberAttr(ElementOf(x), 0), shape);
    const Value at = AnyIndices(ShapeOf(x), shape[dim]);
    const Value sum = Scatter(Combiner::kAdd, zeros, x, at, dims);
    return OneIn(2) ? sum : Map(kAdd, {sum, Like(sum)});
  }
  const Value at = AnyIndices(shape, ShapeOf(x)[dim]);
  const Value update = AnyValue(shape, ElementOf(x));
  return Scatter(Pick({Combiner::kAdd, Combiner::kMax, Combiner::kReplace}), x,
                 update, at, dims);
}

Value RandomGraph::Fold(Value x) {
  const Shape dims = SomeDims(TypeOf(x).getRank());
  return Reduce(
      Pick({Combiner::kAdd, Combiner::kAdd, Combiner::kMax, Combiner::kMin}), x,
      dims);
}

Value RandomGraph::Accumulate(Value x) {
  const int64_t dim = AnyDim(x);
  return Scan(Pick({Combiner::kAdd, Combiner::kMax}), x, dim);
}

Value RandomGraph::Standardize(Value x) {
  x = AsFloat(x);
  return OneIn(2) ? Softmax(x, AnyDim(x))
                  : Normalize(x, SomeDims(TypeOf(x).getRank()));
}

Value RandomGraph::Pool(Value x) {
  const int64_t dim = AnyDim(x), rank = TypeOf(x).getRank();
  const int64_t size = ShapeOf(x)[dim], stride = Draw(1, 2);
  Shape shape(ShapeOf(x)), dims = FirstDims(rank), strides(rank + 1, 0);
  shape[dim] = CeilDiv(size, stride);
  shape.push_back(Draw(2, 3));
  dims[dim] = -1;
  strides[dim] = stride;
  strides[rank] = 1;
  const Value at = Iota(-Draw(0, 1), strides, shape);
  const Value inside =
      Map(kAnd, {Map(kLe, {Filled(at, 0), at}),
                 Map(kLt, {at, Iota(size, Shape(rank + 1, 0), shape)})});
  const Value window = Gather(x, at, dims, shape);
  const Value padded = Map(kSelect, {inside, window, Filled(window, 0)});
  return Reduce(Pick({Combiner::kAdd, Combiner::kMax}), padded, rank);
}

Value RandomGraph::Multiply(Value x) {
  const bool on_the_right = OneIn(2);
  x = WithRank(x, Draw(2, 3));
  Shape shape(ShapeOf(x));
  shape.end()[-2] = shape.back();
  shape.back() = Pick<int64_t>({1, 3, 6, 17});
  if (!on_the_right) return Dot(x, AnyValue(shape, ElementOf(x)), false);
  std::swap(shape.end()[-1], shape.end()[-2]);
  const Value lhs = AnyValue(shape, ElementOf(x));
  return Dot(lhs, TransposeMatrices(x), false);
}

// A convolution, and perhaps a gradient of it after an elementwise step.
Value RandomGraph::Correlate(Value x) {
  if (CountOf(x) > kSmall) return x;  // Too slow for the reference.
  x = WithRank(AsFloat(x), std::clamp<int64_t>(TypeOf(x).getRank(), 3, 5));
  ConvolutionCase c = {.input = Shape(ShapeOf(x))};
  c.groups = c.input[1] % 2 == 0 && OneIn(3) ? 2 : 1;
  c.filter = {c.groups * Draw(1, 3), c.input[1] / c.groups};
  for (int64_t size : ShapeOf(x).drop_front(2)) {
    c.strides.push_back(Draw(1, 2));
    c.padding.push_back(Draw(0, 1));
    c.dilations.push_back(size >= 5 ? Draw(1, 2) : 1);
    c.filter.push_back(Draw(1, std::min<int64_t>(size, 3)));
  }
  const Value w = AnyValue(c.filter, ElementOf(x));
  const Value y = Convolve(ConvolutionKind::kOutput, x, w, c);
  if (OneIn(2)) return y;
  const Value gradient = Binary(y);
  return OneIn(3) ? Convolve(ConvolutionKind::kFilter, x, gradient, c)
                  : Convolve(ConvolutionKind::kInput, gradient, w, c);
}

Value RandomGraph::Hint(Value x) {
  return Create<PlaceOp>(ShapeOf(x), ElementOf(x), x,
                         Draw(-1, TypeOf(x).getRank() - 1));
}

}  // namespace tarry::conformance
