// Rules for maps, checks and reductions. Each is exact, or no less accurate
// than the original, on every input: signed zeros, subnormals and infinities
// too.

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "ir/box.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/simplify/rules.h"

namespace tarry {
namespace {

using ::mlir::Type;
using ::mlir::Value;
using enum ScalarFunction;

Value FoldConstants(MapOp op, GraphBuilder& b) {
  if (!llvm::all_of(op.getInputs(), ConstantOf)) return nullptr;
  const mlir::TypedAttr value =
      Fold(op.getFunction(), llvm::map_to_vector(op.getInputs(), ConstantOf),
           ElementOf(op));
  return value ? b.Constant(value, ShapeOf(op)) : nullptr;
}

// Whether `to` holds every value of `from`.
bool IsLossless(Type from, Type to) {
  if (from.isInteger(1)) return true;
  const unsigned width = from.getIntOrFloatBitWidth();
  if (auto real = llvm::dyn_cast<mlir::FloatType>(to)) {
    return from.isInteger() ? width <= real.getFPMantissaWidth()
                            : width < real.getWidth();
  }
  return from.isInteger() && width < to.getIntOrFloatBitWidth();
}

Value SimplifyConversion(MapOp op, GraphBuilder& b) {
  const Value input = op.getInputs()[0];
  if (input.getType() == op.getType()) return input;
  MapOp inner = MapOf(input, kConvert);
  if (!inner || op.getFunction() != kConvert) return nullptr;
  const Value source = inner.getInputs()[0];
  if (!IsLossless(ElementOf(source), ElementOf(inner))) return nullptr;
  return b.Convert(source, ElementOf(op));
}

// Rewrites only the powers that need at most one rounding. A power of 0.5 is
// not a square root: they differ at -0 and at minus infinity.
Value SimplifyPower(Value x, Value exponent, GraphBuilder& b) {
  if (IsFilledWith(exponent, 0)) return b.Filled(x, 1);
  if (IsFilledWith(exponent, 1)) return x;
  if (IsFilledWith(exponent, 2)) return b.Map(kMul, {x, x});
  if (IsFilledWith(exponent, -1) && !ElementOf(x).isInteger()) {
    return b.Map(kDiv, {b.Filled(x, 1), x});
  }
  return nullptr;
}

Value SimplifyDivision(Value x, Value divisor, GraphBuilder& b) {
  if (IsFilledWith(divisor, 1)) return x;
  // Move the negation to the broadcast divisor, which has fewer elements.
  if (MapOp negation = MapOf(x, kNeg); negation && x.hasOneUse() &&
                                       !ElementOf(x).isInteger() &&
                                       RepeatedDims(divisor).any()) {
    return b.Map(kDiv, {negation.getInputs()[0], b.Map(kNeg, divisor)});
  }
  auto real = llvm::dyn_cast_or_null<mlir::FloatAttr>(ConstantOf(divisor));
  if (!real) return nullptr;
  llvm::APFloat inverse = real.getValue();
  if (!real.getValue().getExactInverse(&inverse)) return nullptr;
  const auto factor = mlir::FloatAttr::get(real.getType(), inverse);
  return b.Map(kMul, {x, b.Constant(factor, ShapeOf(x))});
}

// Rewrites x + scatter(0, u) to scatter(x, u). Only for integers: in floats,
// each small update would be rounded away in a large `x`.
Value AddScattered(Value x, Value scattered, GraphBuilder& b) {
  auto scatter = scattered.getDefiningOp<ScatterOp>();
  if (!scatter || !ElementOf(x).isInteger() || !scattered.hasOneUse() ||
      scatter.getCombiner() != Combiner::kAdd ||
      !IsFilledWith(scatter.getInput(), 0)) {
    return nullptr;
  }
  return b.Scatter(Combiner::kAdd, x, scatter.getUpdate(),
                   llvm::to_vector_of<Value>(scatter.getIndices()),
                   scatter.getDims());
}

// False only if no element of `value` can be -0. A sum is -0 only if all of its
// terms are.
bool MayHoldNegativeZero(Value value) {
  for (int i = 0; i < kMaxChain; ++i) {
    if (ElementOf(value).isInteger()) return false;
    if (ConstantOf(value)) return IsNegativeZero(value);
    if (MapOp sum = MapOf(value, kAdd)) {
      return llvm::none_of(sum.getInputs(), IsPositiveZero);
    }
    auto update = value.getDefiningOp<UpdateSliceOp>();
    if (!update || update.getUpdate().getDefiningOp<UpdateSliceOp>() ||
        MayHoldNegativeZero(update.getUpdate())) {
      break;
    }
    value = update.getInput();
  }
  return true;
}

// Adding +0 changes nothing but -0, which becomes +0.
Value AddPositiveZero(Value x, GraphBuilder& b) {
  if (!MayHoldNegativeZero(x)) return x;
  auto padded = x.getDefiningOp<UpdateSliceOp>();
  if (!padded || !IsPositiveZero(padded.getInput())) return nullptr;
  return b.UpdateSlice(padded.getInput(), PlusZero(padded.getUpdate(), b),
                       Box::Of(padded));
}

// The result of combining the single element `x` with the combiner's identity.
Value CombineAlone(Combiner combiner, Value x, GraphBuilder& b) {
  return combiner == Combiner::kAdd ? PlusZero(x, b) : x;
}

// Tried with the operands in both orders.
Value SimplifyCommutative(ScalarFunction function, Value x, Value y,
                          GraphBuilder& b) {
  const auto is_identity = [&](Combiner combiner) {
    return ConstantOf(y) && ConstantOf(y) == IdentityOf(combiner, ElementOf(y));
  };
  switch (function) {
    case kAdd:
      if (IsNegativeZero(y)) return x;
      if (IsPositiveZero(y)) return AddPositiveZero(x, b);
      if (Value sum = AddPadded(x, y, b)) return sum;
      return AddScattered(x, y, b);
    case kMul:
      return IsFilledWith(y, 1) ? x : nullptr;
    case kMin:
      return x == y || is_identity(Combiner::kMin) ? x : nullptr;
    case kMax:
      return x == y || is_identity(Combiner::kMax) ? x : nullptr;
    case kAnd:
      return x == y || IsFilledWith(y, ElementOf(y).isInteger(1) ? 1 : -1)
                 ? x
                 : nullptr;
    case kOr:
      return x == y || IsFilledWith(y, 0) ? x : nullptr;
    default:
      return nullptr;
  }
}

Value ApplyIdentities(MapOp op, GraphBuilder& b) {
  const mlir::ValueRange in = op.getInputs();
  switch (const ScalarFunction function = op.getFunction()) {
    case kConvert:
    case kBitcast:
      return SimplifyConversion(op, b);
    case kNeg:
    case kNot: {
      MapOp inner = MapOf(in[0], function);
      return inner ? inner.getInputs()[0] : nullptr;
    }
    case kSub:
    case kShl:
    case kShr:
      return IsPositiveZero(in[1]) ? in[0] : nullptr;
    case kDiv:
      return SimplifyDivision(in[0], in[1], b);
    case kPow:
      return SimplifyPower(in[0], in[1], b);
    case kSelect:
      if (in[1] == in[2] || IsFilledWith(in[0], 1)) return in[1];
      return IsFilledWith(in[0], 0) ? in[2] : nullptr;
    case kFma:
      if (IsFilledWith(in[0], 1)) return b.Map(kAdd, {in[1], in[2]});
      if (IsFilledWith(in[1], 1)) return b.Map(kAdd, {in[0], in[2]});
      return IsNegativeZero(in[2]) ? b.Map(kMul, {in[0], in[1]}) : nullptr;
    default:
      if (in.size() != 2) return nullptr;
      if (Value x = SimplifyCommutative(function, in[0], in[1], b)) return x;
      return SimplifyCommutative(function, in[1], in[0], b);
  }
}

// An iota or i64 constant. Its terms are small enough that nothing overflows.
struct Affine {
  int64_t start = 0;
  Shape strides;

  static std::optional<Affine> Of(Value value) {
    if (!ElementOf(value).isInteger(64)) return std::nullopt;
    Affine affine;
    if (auto iota = value.getDefiningOp<IotaOp>()) {
      affine = {iota.getStart(), Shape(iota.getStrides())};
    } else if (mlir::TypedAttr constant = ConstantOf(value)) {
      affine = {IntegerOf(constant), Shape(ShapeOf(value).size(), 0)};
    } else {
      return std::nullopt;
    }
    const auto is_small = [](int64_t term) { return llvm::isInt<32>(term); };
    if (is_small(affine.start) && llvm::all_of(affine.strides, is_small)) {
      return affine;
    }
    return std::nullopt;
  }

  Affine Times(int64_t factor) const {
    Affine product = {start * factor, strides};
    for (int64_t& stride : product.strides) stride *= factor;
    return product;
  }

  Affine Plus(const Affine& other) const {
    Affine sum = {start + other.start, strides};
    for (auto [a, b] : llvm::zip(sum.strides, other.strides)) a += b;
    return sum;
  }

  std::pair<__int128, __int128> Bounds(llvm::ArrayRef<int64_t> shape) const {
    __int128 low = start, high = start;
    for (auto [size, stride] : llvm::zip(shape, strides)) {
      (stride < 0 ? low : high) += static_cast<__int128>(size - 1) * stride;
    }
    return {low, high};
  }
};

// Folds arithmetic on iotas into one iota, and comparisons that bounds decide.
Value FoldIotas(MapOp op, GraphBuilder& b) {
  const Value lhs = op.getInputs().front(), rhs = op.getInputs().back();
  const std::optional<Affine> x = Affine::Of(lhs), y = Affine::Of(rhs);
  if (!x || !y) return nullptr;
  const auto iota = [&](const Affine& affine) {
    return b.Iota(affine.start, affine.strides, ShapeOf(op));
  };
  switch (op.getFunction()) {
    case kNeg:
      return iota(x->Times(-1));
    case kAdd:
      return iota(x->Plus(*y));
    case kSub:
      return iota(x->Plus(y->Times(-1)));
    case kMul:
      if (ConstantOf(lhs)) return iota(y->Times(x->start));
      return ConstantOf(rhs) ? iota(x->Times(y->start)) : nullptr;
    case kLt:
    case kLe: {
      const int64_t limit = op.getFunction() == kLt ? 0 : 1;
      const auto [low, high] = x->Plus(y->Times(-1)).Bounds(ShapeOf(op));
      if (high < limit) return b.Filled(op, 1);
      return low >= limit ? b.Filled(op, 0) : nullptr;
    }
    default:
      return nullptr;
  }
}

// Moves a broadcast that all operands share to after the map.
Value MapBeforeBroadcast(MapOp op, GraphBuilder& b) {
  llvm::SmallBitVector repeated(ShapeOf(op).size(), true);
  for (Value input : op.getInputs()) {
    repeated &= RepeatedDims(input);
    if (repeated.none()) return nullptr;
  }
  const auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) {
    return DropDims(input, repeated, b);
  });
  return RestoreDims(b.Map(op.getFunction(), inputs, ElementOf(op)), repeated,
                     ShapeOf(op), b);
}

}  // namespace

bool IsFilledWith(Value value, double number) {
  const mlir::TypedAttr constant = ConstantOf(value);
  return constant && NumberOf(constant) == number;
}

bool IsPositiveZero(Value value) {
  return IsFilledWith(value, 0) && !std::signbit(NumberOf(ConstantOf(value)));
}

bool IsNegativeZero(Value value) {
  return IsFilledWith(value, 0) && !IsPositiveZero(value);
}

Value PlusZero(Value value, GraphBuilder& b) {
  return b.Map(kAdd, {value, b.Filled(value, 0)});
}

Value Simplified(MapOp op, GraphBuilder& b) {
  for (auto rule :
       {FoldConstants, ApplyIdentities, FoldIotas, MapBeforeBroadcast}) {
    if (Value value = rule(op, b)) return value;
  }
  return nullptr;
}

Value Simplified(CheckOp op, GraphBuilder& b) {
  if (IsFilledWith(op.getValid(), 1)) return op.getInput();
  // Checks an index that is broadcast only once.
  llvm::SmallBitVector repeated = RepeatedDims(op.getInput());
  repeated &= RepeatedDims(op.getValid());
  if (repeated.none()) return nullptr;
  const Value input = DropDims(op.getInput(), repeated, b);
  const Value valid = DropDims(op.getValid(), repeated, b);
  return RestoreDims(b.Copy(op, {input, valid}, ShapeOf(input)), repeated,
                     ShapeOf(op), b);
}

Value Simplified(ReduceOp op, GraphBuilder& b) {
  const Value input = op.getInput();
  const Combiner combiner = op.getCombiner();
  if (CountOf(input) == CountOf(op)) {
    return CombineAlone(combiner, b.Reshape(input, ShapeOf(op)), b);
  }

  // Reduce a broadcast dimension by multiplying; restore a kept one at the end.
  llvm::SmallBitVector repeated = RepeatedDims(input);
  const bool is_idempotent = combiner == Combiner::kMin ||
                             combiner == Combiner::kMax ||
                             ElementOf(op).isInteger(1);
  const bool can_count =
      combiner == Combiner::kAdd && BytesOf(ElementOf(op)) >= 4;
  if (!is_idempotent && !can_count) {
    for (int64_t dim : op.getDims()) repeated.reset(dim);
  }
  if (repeated.none()) return nullptr;

  llvm::SmallBitVector repeated_after;
  Shape dims;
  int64_t copies = 1, remaining = 0;
  for (auto [dim, size] : llvm::enumerate(ShapeOf(input))) {
    if (!llvm::is_contained(op.getDims(), dim)) {
      repeated_after.push_back(repeated[dim]);
    } else if (repeated[dim]) {
      copies *= size;
    } else {
      dims.push_back(remaining);
    }
    if (!repeated[dim]) ++remaining;
  }
  Value value = b.Reduce(combiner, DropDims(input, repeated, b), dims);
  if (!is_idempotent) {
    value = b.Map(kMul, {value, b.Filled(value, static_cast<double>(copies))});
  }
  return RestoreDims(value, repeated_after, ShapeOf(op), b);
}

Value Simplified(ScanOp op, GraphBuilder& b) {
  if (ShapeOf(op)[op.getDim()] != 1) return nullptr;
  return CombineAlone(op.getCombiner(), op.getInput(), b);
}

}  // namespace tarry
