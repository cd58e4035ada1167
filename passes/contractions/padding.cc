#include "passes/contractions/padding.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "ir/box.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "ir/graph_builder.h"
#include "ir/scalar_function.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/cost.h"
#include "passes/contractions/half_products.h"
#include "passes/simplify/simplify.h"
#include "support/math.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;
using Ints = llvm::ArrayRef<int64_t>;

// A long row is padded to whole cache lines, which adds little to it.
constexpr int64_t kLongRow = 4096;
constexpr int64_t kCacheLineBytes = 128;
// What tensor cores compute while a copy moves a byte, or is launched. A
// misaligned dot takes at least twice as long, so padding saves all its flops.
constexpr double kFlopsPerByte = 200;
constexpr double kFlopsPerLaunch = 1e9;
// Bounds the recursion through a formula that is extended.
constexpr int kDeepestFormula = 32;

bool IsWidening(Operation* op) {
  auto map = llvm::dyn_cast_or_null<MapOp>(op);
  return map && map.getFunction() == ScalarFunction::kConvert &&
         IsHalf(ElementOf(map.getOperand(0))) && ElementOf(map).isF32();
}

// Whether `op` only presents its operand in another way.
bool IsTransparent(Operation* op) {
  return llvm::isa_and_nonnull<ViewLike>(op) || IsWidening(op);
}

Value SourceOf(Value value) {
  while (IsTransparent(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

// The sizes of one tensor of an op if another grows from `old` to `sizes`. Each
// is described by its indices. Nothing if a grown dimension has no index.
std::optional<Shape> GrownAlike(Ints indices, Ints old, Ints sizes,
                                Ints other_indices, Ints other_sizes) {
  Shape grown(other_sizes);
  for (auto [index, before, after] : llvm::zip(indices, old, sizes)) {
    if (before == after) continue;
    if (index == IterationSpace::kOpaque || llvm::count(indices, index) > 1)
      return std::nullopt;
    for (auto [other, size] : llvm::zip(other_indices, grown)) {
      if (other == index) size = after;
    }
  }
  return grown;
}

std::optional<Shape> InputShapeFor(Operation* op, Ints result) {
  const IterationSpace space = IterationSpaceOf(op);
  return GrownAlike(space.results[0], ShapeOf(op->getResult(0)), result,
                    space.operands[0], ShapeOf(op->getOperand(0)));
}

std::optional<Shape> ResultShapeFor(Operation* op, Ints input) {
  const IterationSpace space = IterationSpaceOf(op);
  return GrownAlike(space.operands[0], ShapeOf(op->getOperand(0)), input,
                    space.results[0], ShapeOf(op->getResult(0)));
}

bool IsBroadcast(Operation* op) {
  return llvm::isa<ReindexOp>(op) &&
         CountOf(op->getResult(0)) > CountOf(op->getOperand(0));
}

// Whether the caller gets `value` with little done to it, and so unpadded.
bool IsReturned(Value value) {
  while (value.hasOneUse() && llvm::isa<ViewLike, MapOp>(*value.user_begin()))
    value = value.user_begin()->getResult(0);
  return llvm::any_of(value.getUsers(), llvm::IsaPred<mlir::func::ReturnOp>);
}

class Padder {
 public:
  Padder(mlir::MLIRContext* context, int64_t alignment_bytes)
      : b_(context), alignment_bytes_(alignment_bytes) {}

  // Returns whether anything was padded.
  bool Run(mlir::Block& block) {
    bool has_padded = false;
    for (Operation& op : block) {
      if (op.getNumResults() != 1 || CountOf(op.getResult(0)) == 0) continue;
      b_.InsertBefore(&op);
      const Value padded = Pad(&op);
      if (padded) Replace(op.getResult(0), padded);
      has_padded = has_padded || padded;
    }
    return has_padded;
  }

 private:
  // Gives a value whose first corner is the result of `op`, or null.
  Value Pad(Operation* op) {
    if (auto dot = llvm::dyn_cast<DotOp>(op)) return PadDot(dot);
    if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) return PadReduce(reduce);
    if (!NoteFormula(op) || IsTransparent(op)) return nullptr;
    for (Value operand : op->getOperands()) {
      const Shape shape = PaddedShapeOf(operand);
      if (Ints(shape) != ShapeOf(operand))
        return Extend(op->getResult(0), shape);
    }
    return nullptr;
  }

  void Replace(Value value, Value padded) {
    if (padded.getType() == value.getType())
      return value.replaceAllUsesWith(padded);
    const Value corner = b_.Slice(padded, Box::Whole(ShapeOf(value)));
    value.replaceAllUsesWith(corner);
    // Whole rows of padding are of no use to what follows.
    if (ShapeOf(padded).back() == ShapeOf(value).back()) return;
    padded_[corner] = padded;
    depths_[corner] = 0;
  }

  // Whether the result of `op` can be extended without reading a large tensor
  // that has no padding.
  bool NoteFormula(Operation* op) {
    int depth = 0;
    if (!llvm::isa<ConstantOp, IotaOp>(op) && !IsBroadcast(op)) {
      if (!llvm::isa<MapOp, ViewLike>(op)) return false;
      for (Value operand : op->getOperands()) {
        depth =
            std::max(depth, 1 + depths_.lookup_or(operand, kDeepestFormula));
      }
    }
    if (depth > kDeepestFormula) return false;
    depths_[op->getResult(0)] = depth;
    return true;
  }

  Shape PaddedShapeOf(Value value) const {
    if (const Value padded = padded_.lookup(value))
      return Shape(ShapeOf(padded));
    Operation* op = value.getDefiningOp();
    Shape own(ShapeOf(value));
    if (!IsTransparent(op) || IsBroadcast(op)) return own;
    return ResultShapeFor(op, PaddedShapeOf(op->getOperand(0))).value_or(own);
  }

  // `value` in the first corner of `shape`, and anything in the rest.
  Value Extend(Value value, Ints shape) {
    if (ShapeOf(value) == shape) return value;
    const Value padded = padded_.lookup(value);
    if (padded && ShapeOf(padded) == shape) return padded;
    Operation* op = value.getDefiningOp();
    const bool is_formula = depths_.contains(value) && !padded;
    const std::optional<Shape> input =
        IsTransparent(op) ? InputShapeFor(op, shape)
        : is_formula      ? std::optional(Shape(shape))
                          : std::nullopt;
    if (!input) return ExtendWithZeros(value, shape);
    Value& extended = extended_[{value.getAsOpaquePointer(), Shape(shape)}];
    if (extended) return extended;
    const auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value x) { return Extend(x, *input); });
    return extended = b_.Copy(op, operands, shape);
  }

  // Pads beneath any views, so that a matrix and its transpose share memory.
  Value ExtendWithZeros(Value value, Ints shape) {
    if (ShapeOf(value) == shape) return value;
    if (const Value padded = padded_.lookup(value);
        padded && ShapeOf(padded) == shape) {
      return ClearPadding(value);
    }
    if (Operation* op = value.getDefiningOp(); IsTransparent(op)) {
      // A dimension that is broadcast would repeat its values in the padding.
      const std::optional<Shape> input = InputShapeFor(op, shape);
      if (input && ResultShapeFor(op, *input) == Shape(shape))
        return b_.Copy(op, ExtendWithZeros(op->getOperand(0), *input), shape);
    }
    return b_.UpdateSlice(b_.Constant(NumberAttr(ElementOf(value), 0), shape),
                          value, Box::Whole(ShapeOf(value)));
  }

  // `padded` with `fill` outside the sizes `valid`, along `dims`.
  static Value Mask(Value padded, Ints valid, Ints dims, mlir::TypedAttr fill,
                    GraphBuilder& b) {
    const Ints shape = ShapeOf(padded);
    for (int64_t dim : dims) {
      if (valid[dim] == shape[dim]) continue;
      const Value position = b.Positions(shape, dim);
      const Value inside = b.Map(
          ScalarFunction::kLt,
          {position, b.Filled(position, static_cast<double>(valid[dim]))});
      padded = b.Map(ScalarFunction::kSelect,
                     {inside, padded, b.Constant(fill, shape)});
    }
    return padded;
  }

  // All readers get the cleared value, so that only it is stored.
  Value ClearPadding(Value corner) {
    Value& padded = padded_[corner];
    if (!cleared_.insert(corner).second) return padded;
    const auto uses =
        llvm::to_vector(llvm::make_pointer_range(padded.getUses()));
    GraphBuilder b(padded.getContext());
    b.InsertBefore(padded.getDefiningOp()->getNextNode());
    padded = Mask(padded, ShapeOf(corner), FirstDims(TypeOf(corner).getRank()),
                  NumberAttr(ElementOf(corner), 0), b);
    for (mlir::OpOperand* use : uses) use->set(padded);
    return padded;
  }

  Value PadReduce(ReduceOp op) {
    const Value input = op.getInput();
    const Shape shape = PaddedShapeOf(input);
    if (Ints(shape) == ShapeOf(input)) return nullptr;
    const Value masked =
        Mask(Extend(input, shape), ShapeOf(input), op.getDims(),
             IdentityOf(op.getCombiner(), ElementOf(op)), b_);
    return b_.Copy(op, masked, *ResultShapeFor(op, shape));
  }

  // The length for a row of `size`. It is the same for all types that need it.
  int64_t AlignedSize(int64_t size, mlir::Type element) const {
    constexpr int64_t kHalfBytes = 2;
    if (size * BytesOf(element) % alignment_bytes_ == 0) return size;
    return RoundUp(
        size,
        (size < kLongRow ? alignment_bytes_ : kCacheLineBytes) / kHalfBytes);
  }

  // Whether a kernel computes `operand` in any case, and can pad it as it goes.
  bool IsComputed(Value operand) const {
    const Value source = SourceOf(operand);
    return llvm::isa_and_nonnull<MapOp>(
        padded_.lookup_or(source, source).getDefiningOp());
  }

  Value PadDot(DotOp dot) {
    const mlir::Type element = OperandElementOf(dot);
    if (!IsHalf(element) && !(element.isF32() && dot.getAllowTf32()))
      return nullptr;
    IterationSpace space = IterationSpaceOf(dot);
    const Shape extents = space.extents;
    const auto align = [&](int64_t index) {
      space.extents[index] = AlignedSize(extents[index], element);
    };
    llvm::SmallVector<Value, 2> operands;
    for (auto [given, indices] :
         llvm::zip(dot->getOperands(), space.operands)) {
      operands.push_back(element == ElementOf(dot) ? given : Narrowed(given));
      const bool is_row_major = MatrixView(operands.back()).strides.back() == 1;
      align(indices.end()[is_row_major ? -1 : -2]);
    }
    align(space.results[0].back());
    if (space.extents == extents) return nullptr;

    const auto shape_of = [&](Ints indices) {
      return Shape(llvm::map_range(
          indices, [&](int64_t index) { return space.extents[index]; }));
    };
    double cost = 0;
    const auto add_copy = [&](Value value, Ints indices) {
      if (Ints(shape_of(indices)) == ShapeOf(value)) return;
      const auto bytes = static_cast<double>(CountOf(value) * BytesOf(element));
      cost += kFlopsPerLaunch + 2 * bytes * kFlopsPerByte;
    };
    for (auto [operand, indices] : llvm::zip(operands, space.operands)) {
      if (!IsComputed(operand)) add_copy(operand, indices);
    }
    if (IsReturned(dot)) add_copy(dot, space.results[0]);
    const bool continues = llvm::any_of(operands, [&](Value operand) {
      return padded_.contains(SourceOf(operand));
    });
    if (!continues && cost > static_cast<double>(dot.getFlops()))
      return nullptr;

    for (auto [operand, indices] : llvm::zip(operands, space.operands)) {
      operand = b_.Convert(ExtendWithZeros(operand, shape_of(indices)),
                           ElementOf(dot));
    }
    return b_.Copy(dot, operands, shape_of(space.results[0]));
  }

  GraphBuilder b_;
  const int64_t alignment_bytes_;
  // For a slice that has replaced a value: the padded tensor that it is from.
  llvm::DenseMap<Value, Value> padded_;
  llvm::DenseSet<Value> cleared_;  // Those slices whose padding is all zeros.
  // For a value that is cheap to extend: the depth of its formula.
  llvm::DenseMap<Value, int> depths_;
  std::map<std::pair<void*, Shape>, Value> extended_;
};

}  // namespace

void PadDots(mlir::func::FuncOp function, const PassOptions& options) {
  if (function.getOps<DotOp>().empty()) return;
  Padder padder(function.getContext(), options.device.row_alignment_bytes);
  if (padder.Run(function.front())) return Simplify(function);
  RemoveDeadCode(function.front());
}

}  // namespace tarry
